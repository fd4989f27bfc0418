"""From one model's part of a YAML document to its config, or to a message with file and line."""

import reprlib
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gallery.store.reference_voice import written_voices
from gallery.uris import possible_names
from gallery.yaml_reader import YamlDocument
from orchestrator.config.fractions import Fraction, make_whole
from orchestrator.config.schema.model import SECTIONS, ModelConfig
from orchestrator.config.schema.options import OPTION_KEYS
from orchestrator.config.unused import MAX_NOTICES, Key, key_path, unused_notices
from orchestrator.errors import BrokenConfig
from orchestrator.location import FileLocation
from orchestrator.notice import Notice, NoticeCode

_EXPECTED = {
    "bool": "true or false",
    "dict": "a mapping of indented `key: value` lines",
    "finite": "a finite number",
    "float": "a number such as 0.5",
    "int": "a whole number",
    "model": "a mapping of indented `key: value` lines",
    "string": "text (quote it if it holds `: ` or starts with [ or {)",
    "tuple": "a list",
}
_DEEPEST_LINE = 3  # function.response_regex[0]


def model_entries(document: YamlDocument) -> list[tuple[Key, Any]]:
    """Each model's data with its place in the document, which holds one model or a list."""
    if isinstance(document.data, list):
        return [((index,), data) for index, data in enumerate(document.data)]
    return [((), document.data)]


def parse_config(document: YamlDocument, at: Key, data: Any) -> tuple[ModelConfig, list[Notice]]:
    """Validate one of `model_entries`. Its fractions are made whole. Raises BrokenConfig."""

    def where(*key: str | int) -> FileLocation:
        return FileLocation(document.origin, document.line(*at, *key))

    def fault_at(place: FileLocation, message: str) -> BrokenConfig:
        return BrokenConfig(f"{place}: {message}", location=place)

    if not isinstance(data, dict):
        needs = "A model needs `key: value` lines, such as `name: my-model`"
        raise fault_at(where(), f"{needs}, but this is {_shown(data)}.")
    notices = [_fraction_notice(one, where(*one.key)) for one in make_whole(data)[:MAX_NOTICES]]
    if not data.get("name"):
        if at and len(document.data) > 1:
            raise fault_at(where(), "This model has no name. Each in a list needs `name:`.")
        name = PurePath(document.origin).stem
        data = data | {"name": name}
        message = f"{where()}: There is no `name`, so the model is called {name!r} after its file."
        notices.append(Notice(NoticeCode.NAME_FROM_FILE, message, location=where()))
    try:
        config = ModelConfig.model_validate(data)
    except ValidationError as error:
        first = min(error.errors(), key=lambda fault: document.line(*at, *fault["loc"]))
        raise fault_at(where(*first["loc"]), _explain(first)) from None
    notices += unused_notices(data, where)
    if document.ignored_line:
        message = "Everything after this `---` is ignored. For several models, write a list."
        place = FileLocation(document.origin, document.ignored_line)
        notices.append(Notice(NoticeCode.IGNORED_DOCUMENT, f"{place}: {message}", location=place))
    return config, notices


def validate_config(data: dict[str, Any]) -> ModelConfig:
    """For settings that come from no YAML file. Raises BrokenConfig."""
    try:
        return ModelConfig.model_validate(data)
    except ValidationError as error:
        raise BrokenConfig(_explain(error.errors()[0])) from None


def key_lines(document: YamlDocument, at: Key, data: dict[str, Any]) -> dict[tuple[str, ...], int]:
    """The line of the model itself, and of the keys and items in it."""
    lines = {tuple(map(str, key)): document.line(*at, *key) for key in _keys(data, ())}
    if ("options",) in lines:
        for name in OPTION_KEYS:
            lines.setdefault((name,), lines["options",])
    return lines


def named_files(data: Any) -> Iterator[str]:
    """The paths that a model's YAML mentions, even if it is invalid or Podium ignores the key."""
    keys = _mapping(data)
    paths = [
        _mapping(keys.get("parameters")).get("model") or keys.get("name"),
        *written_voices(keys).values(),
        *map(keys.get, ("draft_model", "lora_adapter", "lora_base", "mmproj", "prompt_cache_path")),
        *_items(keys.get("lora_adapters")),
        *(_mapping(download).get("filename") for download in _items(keys.get("download_files"))),
    ]
    texts = (path for path in paths if isinstance(path, str))
    return (str(PurePath(name)) for text in texts for name in possible_names(text))


def _fraction_notice(fraction: Fraction, place: FileLocation) -> Notice:
    message = (
        f"{place}: {fraction.name} should be a whole number, so {fraction.written[:40]} was read "
        f"as {fraction.whole}. Correct it, or remove it."
    )
    return Notice(NoticeCode.VALUE_ADJUSTED, message, location=place)


def _keys(value: Any, key: Key) -> Iterator[Key]:
    yield key
    if len(key) < _DEEPEST_LINE:
        for step, item in enumerate(value) if isinstance(value, list) else _mapping(value).items():
            yield from _keys(item, (*key, step))


def _explain(fault: ErrorDetails) -> str:
    path = key_path(fault["loc"])
    depth = max(len(at) for at in SECTIONS if path[: len(at)] == at)
    key = ".".join(path[: depth + 1] if depth else key_path(fault["loc"][:2]))
    if fault["type"] == "missing":
        return f"{key} is missing or empty. Set it in each item."
    if fault["type"] == "value_error":
        return f"{key} {fault['ctx']['error']}."
    expected = _EXPECTED.get(fault["type"].partition("_")[0])
    expected = expected or fault["msg"].removeprefix("Input should be ")
    return f"{key} should be {expected}, not {_shown(fault['input'])}."


def _shown(value: Any) -> str:
    return "empty" if value is None else reprlib.repr(value)


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
