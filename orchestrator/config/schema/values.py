"""The kinds of value in a model's YAML, and the forms that each accepts."""

import re
import warnings
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from gallery.errors import GalleryError
from gallery.uris import hub_repository, is_config, is_uri, local_name, without_password

INT32_MAX = 2**31 - 1


def unset_at(*markers: float) -> AfterValidator:
    """LocalAI writes "not set" as a number, mostly 0."""
    return AfterValidator(lambda value: None if value in markers else value)


def stays_in_folder(path: str) -> str:
    parsed = PurePosixPath(path)
    if parsed.is_absolute() or ".." in parsed.parts or "\0" in path:
        raise ValueError(
            f"should stay inside the models folder, but {path!r} does not. "
            "Move or link the file there, and give its path from there"
        )
    return path


def names_one_model(written: str) -> str:
    shown = repr(without_password(written))
    try:
        hub_repository(written)
    except GalleryError:
        raise ValueError(f"should stay inside its repository, but {shown} has a .. in it") from None
    name = stays_in_folder(local_name(written))
    if is_uri(written) and name in ("", "."):
        raise ValueError(f"should end in a file's name, but {shown} does not")
    if is_uri(written) and is_config(written):
        raise ValueError(
            f"should name a model's weights, but {shown} is another YAML file. "
            "Install that one with `podium models install`"
        )
    return written


def split_overrides(texts: Iterable[str]) -> tuple[str, ...]:
    """llama.cpp's `PATTERN=DEVICE,...` as single items. The comma of a `{1,2}` splits nothing."""
    items = [item.strip() for text in texts for item in re.split(r",(?!\d*})", text)]
    return tuple(_override(item) for item in items if item)


def _override(item: str) -> str:
    pattern, _, device = map(str.strip, item.rpartition("="))
    if not (pattern and re.fullmatch(r"[A-Za-z][\w.:\[\]-]*", device, re.ASCII)):
        raise ValueError(
            f"should give each override as PATTERN=DEVICE, such as exps=CPU, not {item!r}"
        )
    try:
        with warnings.catch_warnings(action="ignore"):  # Python frowns at [[:digit:]]
            re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(
            f"should have a regular expression before the =, but {pattern!r} is none: {error}"
        ) from None
    return f"{pattern}={'CPU' if device.upper() == 'CPU' else device}"


def _backend_name(name: str) -> str:
    name = re.sub(r"(?i)(?<=llama)\.(?=cpp)", "-", name)
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise ValueError(f"should hold only letters, digits, - and _, not {name!r}")
    return name.lower()


def _as_list(value: Any) -> Any:
    if isinstance(value, list):
        return [item for item in value if item is not None]
    return [value] if isinstance(value, str | int | float | dict) else value


def _filled_entries(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item for key, item in value.items() if item is not None}
    return value


def _split_shares(value: Any) -> Any:
    return re.split(r"[,/]", value) if isinstance(value, str) else _as_list(value)


def _some_share(shares: tuple[float, ...]) -> tuple[float, ...]:
    return shares if any(shares) else ()


def lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _switch(value: Any) -> Any:
    word = str(value).lower()
    if word in ("true", "yes", "1", "enabled"):
        return "on"
    return "off" if word in ("false", "no", "0", "disabled") else lower(value)


AS_LIST = BeforeValidator(_as_list)
AS_MAP = BeforeValidator(_filled_entries)

Count = Annotated[int | None, Field(ge=0, le=INT32_MAX), unset_at(0)]
Factor = Annotated[float | None, Field(ge=0), unset_at(0)]
Probability = Annotated[float | None, Field(ge=0, le=1)]
TokenId = Annotated[int, Field(ge=0, le=INT32_MAX)]
TopK = Annotated[int, Field(ge=-1, le=INT32_MAX), AfterValidator(lambda k: max(k, 0))]
YarnFactor = Annotated[float | None, Field(ge=-1), unset_at(0, -1)]
Shares = Annotated[
    tuple[Annotated[float, Field(ge=0)], ...],
    BeforeValidator(_split_shares),
    AfterValidator(_some_share),
]

Texts = Annotated[tuple[str, ...], AS_LIST]
# An empty stop word would end every reply before it began.
StopWords = Annotated[Texts, AfterValidator(lambda words: tuple(filter(None, words)))]
Overrides = Annotated[Texts, AfterValidator(split_overrides)]
UseCase = Annotated[str, AfterValidator(lambda name: name.lower().removeprefix("flag_"))]
BackendName = Annotated[str, AfterValidator(_backend_name)]
FolderPath = Annotated[str, AfterValidator(stays_in_folder)]
PathOrUri = Annotated[str, AfterValidator(names_one_model)]
Word = Annotated[str, AfterValidator(str.lower)]

Switch = Annotated[Literal["auto", "on", "off"], BeforeValidator(_switch)]
RopeScaling = Annotated[Literal["none", "linear", "yarn"], BeforeValidator(lower)]
CacheType = Annotated[
    Literal["f32", "f16", "bf16", "f8_e4m3", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"],
    BeforeValidator(lower),
]
