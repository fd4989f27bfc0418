"""Notices for the parts of a model's YAML that have no effect."""

import difflib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from gallery.store.reference_voice import VOICE_KEYS, written_voices
from orchestrator.config.schema.model import POOLING_OPTION, SECTIONS
from orchestrator.config.schema.options import key_of
from orchestrator.location import FileLocation
from orchestrator.notice import Notice, NoticeCode

MAX_NOTICES = 100

Key = tuple[str | int, ...]

_OUR_KEYS = [(*at, name) for at, section in SECTIONS.items() for name in section.model_fields]
_KEY_BY_NAME = {key[-1]: key for key in reversed(_OUR_KEYS)}
_ALIAS_KEYS = ("name", "alias", "description", "usage", "disabled")

# What other servers call the same setting, where spelling alone would not find it.
_SYNONYMS = {
    "context_length": "context_size",
    "clip_model_path": "mmproj",
    "max_image_tokens": "image_max_tokens",
    "max_new_tokens": "max_tokens",
    "n_ctx": "context_size",
    "n_gpu_layers": "gpu_layers",
    "num_ctx": "context_size",
    "num_predict": "max_tokens",
    "ot": "override_tensor",
    "projector": "mmproj",
    "stop": "stopwords",
    "system": "system_prompt",
    "temp": "temperature",
    "tensor_buft_overrides": "override_tensor",
    "tensor_overrides": "override_tensor",
}

_LOCALAI_NAMES = {
    (): """agent artifacts concurrency_groups cuda debug dtype enforce_eager engine_args
        feature_flags gpu_memory_utilization grpc known_input_modalities known_output_modalities
        limit_mm_per_prompt load_format lora_base low_vram max_model_len mcp n_draft ngqa
        no_mulmatq numa overrides pii_detection pipeline quantization rms_norm_eps swap_space
        tensor_parallel_size vall-e""",
    ("parameters",): "clip_skip n_keep tfz tokenizer",
    ("function",): """automatic_tool_parsing_fallback disable_peg_parser
        return_name_in_function_response xml_format xml_format_preset""",
    ("function", "grammar", "triggers"): "at_start",
    ("tts",): "audio_path vall-e",
    (
        "diffusers",
    ): "clip_model clip_skip clip_subfolder control_net cuda enable_parameters img2img",
}
LOCALAI_KEYS = [(*at, name) for at, names in _LOCALAI_NAMES.items() for name in names.split()]


class _Unused(NamedTuple):
    key: Key
    code: NoticeCode
    message: str
    is_unread: bool = False  # Podium does not read the key, though a backend may


def unused_notices(data: dict[str, Any], where: Callable[..., FileLocation | str]) -> list[Notice]:
    """`data` is a valid model's YAML, and `where` gives a key's file and line."""
    unused = _unused_by_alias(data) if data.get("alias") else _unused_by_model(data)
    found = list(islice(unused, MAX_NOTICES + 1))
    if len(found) > MAX_NOTICES:
        message = "More keys from here on have no effect either."
        found[-1] = _Unused(found[-1].key, NoticeCode.UNKNOWN_KEY, message)
    return [_as_notice(one, where(*one.key)) for one in found]


def _as_notice(unused: _Unused, place: FileLocation | str) -> Notice:
    return Notice(
        unused.code,
        f"{place}: {unused.message}",
        key=".".join(key_path(unused.key)) if unused.is_unread else "",
        location=place if isinstance(place, FileLocation) else None,
    )


def without_keys(notices: Iterable[Notice], keys: Iterable[str]) -> list[Notice]:
    """Drops the notices about dotted `keys`, which a backend reads, and about keys below them."""
    sections = tuple(f"{key}." for key in keys)
    return [notice for notice in notices if not f"{notice.key}.".startswith(sections)]


def key_path(key: Key) -> tuple[str, ...]:
    """Without the positions in lists."""
    return tuple(step for step in key if isinstance(step, str))


def _unused_by_alias(data: dict[str, Any]) -> Iterator[_Unused]:
    for name in data:
        if name not in _ALIAS_KEYS:
            advice = f"Set it in the YAML of {data['alias']!r}."
            message = f"An alias has no {name!r} of its own. {advice}"
            yield _Unused((name,), NoticeCode.IGNORED_KEY, message)


def _unused_by_model(data: dict[str, Any]) -> Iterator[_Unused]:
    voices = [".".join(key) for key in written_voices(data)]
    for index, dotted in enumerate(voices):
        cause = (
            f"{voices[0]!r} names the reference voice. Remove one of them"
            if index
            else "no backend that takes a reference voice runs the model. Attach one, or remove it"
        )
        key, message = tuple(dotted.split(".")), f"{dotted!r} has no effect, as {cause}."
        yield _Unused(key, NoticeCode.IGNORED_KEY, message, is_unread=not index)
    yield from _unused(data, ())


def _unused(data: dict[str, Any], at: Key) -> Iterator[_Unused]:
    for name, value in data.items():
        key = (*at, name)
        path = key_path(key)
        dotted = ".".join(path)
        if path in VOICE_KEYS:
            continue
        if (*path, "audio_path") in VOICE_KEYS and isinstance(value, dict):
            yield from _unused(value, key)
        elif path in LOCALAI_KEYS:
            message = f"Podium does not act on LocalAI's key {dotted!r}."
            yield _Unused(key, NoticeCode.IGNORED_KEY, message, is_unread=True)
        elif path not in _OUR_KEYS:
            message = f"The key {dotted!r} is unknown and ignored. {_hint(path)}"
            yield _Unused(key, NoticeCode.UNKNOWN_KEY, message, is_unread=True)
        elif path in SECTIONS and isinstance(value, dict):
            yield from _unused(value, key)
        elif name != "chat_template_kwargs":
            yield from _unused_entries(value, key)


def _unused_entries(value: Any, key: Key) -> Iterator[_Unused]:
    path = key_path(key)
    for step, item in _entries(value):
        if item is None:
            advice = "Quote it if it is text such as '###' or 'null'."
            message = f"An entry of {'.'.join(path)!r} is empty. {advice}"
            yield _Unused((*key, step), NoticeCode.EMPTY_VALUE, message)
        elif path == ("function", "grammar", "triggers") and step:
            message = (
                "Only the first trigger starts the grammar. A call after this one is still read, "
                "but is not held to its tool's schema."
            )
            yield _Unused((*key, step), NoticeCode.IGNORED_KEY, message)
        elif path in SECTIONS and isinstance(item, dict):
            yield from _unused(item, (*key, step))
        elif path == ("options",) and not _is_honoured(item):
            message = f"Podium does not act on option {item!r}."
            yield _Unused((*key, step), NoticeCode.IGNORED_KEY, message, is_unread=True)


def _entries(value: Any) -> Iterator[tuple[str | int, Any]]:
    if isinstance(value, dict):
        yield from value.items()
    elif value:
        yield from enumerate(value if isinstance(value, list) else [value])


def _is_honoured(option: str) -> bool:
    # A model's own template is always rendered as Jinja.
    is_jinja = option in ("use_jinja", "use_jinja:true")
    return is_jinja or bool(key_of(option) or POOLING_OPTION.fullmatch(option))


def _hint(written: tuple[str, ...]) -> str:
    if written[-2:-1] == ("vall-e",):
        return "The only key there is 'audio_path'."
    name = written[-1].rpartition(".")[2].lower().replace("-", "_")
    keys = {key[-1]: key for key in _OUR_KEYS if key[:-1] == written[:-1]}
    if not difflib.get_close_matches(name, keys, n=1, cutoff=0.9):
        keys = _KEY_BY_NAME | keys
    close = difflib.get_close_matches(_SYNONYMS.get(name, name), keys, n=1, cutoff=0.75)
    if not close:
        return "docs/reference/yaml.md lists the keys."
    *section, meant = keys[close[0]]
    place = f"under {'.'.join(section)!r}" if section else "at the top level"
    return f"Did you mean {meant!r} {place}?"
