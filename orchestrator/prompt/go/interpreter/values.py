"""Go's values as Python holds them.

None, bool, int, float, str, list, dict and datetime stand for nil, bool, int, float64, string,
slice, map and time.Time. A template meets no other object, bar the classes below.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from orchestrator.prompt.go.interpreter.errors import GoTemplateError, check_depth

Value: TypeAlias = Any


class Spelling(NamedTuple):
    """What a Go type's own String and MarshalJSON methods give."""

    text: str
    json: str


@dataclass(frozen=True)
class Struct:
    """Unlike a map, it keeps its fields in order, and asking for another one is an error."""

    name: str
    fields: Mapping[str, Value]
    json_keys: Mapping[str, str] = field(default_factory=dict)  # by field name
    spelling: Spelling | None = None


class SpelledSlice(list[Value]):
    def __init__(self, items: Iterable[Value], spelling: Spelling) -> None:
        super().__init__(items)
        self.spelling = spelling


class SpelledMap(dict[str, Value]):
    def __init__(self, items: Mapping[str, Value], spelling: Spelling) -> None:
        super().__init__(items)
        self.spelling = spelling


class StringMap(dict[str, str]):
    """A map[string]string: `index` gives "" for a key that it lacks."""


class NilSlice(list[Value]):
    """An empty slice whose JSON is `null`."""


_KINDS: dict[type, str] = {
    type(None): "invalid",
    bool: "bool",
    int: "int",
    float: "float64",
    str: "string",
    list: "slice",
    NilSlice: "slice",
    SpelledSlice: "slice",
    dict: "map",
    SpelledMap: "map",
    StringMap: "map",
    Struct: "struct",
    datetime: "struct",
}
_TYPE_NAMES: dict[type, str] = {
    type(None): "<nil>",
    list: "[]interface {}",
    NilSlice: "[]interface {}",
    dict: "map[string]interface {}",
    StringMap: "map[string]string",
    datetime: "time.Time",
}


def spelling_of(value: Value) -> Spelling | None:
    return getattr(value, "spelling", None)


def kind_of(value: Value) -> str:
    return _KINDS[type(value)]


def type_name(value: Value) -> str:
    if isinstance(value, Struct):
        return value.name
    return _TYPE_NAMES.get(type(value)) or kind_of(value)


def int64(number: int) -> int:
    """Wraps around as Go does, which also keeps arithmetic from growing without bound."""
    return (number + 2**63) % 2**64 - 2**63


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def adopt(data: object, depth: int = 0) -> Value:
    """A copy of the caller's data, so that a template can neither change it nor look behind it."""
    check_depth(depth, "data is")
    if isinstance(data, str):
        return str(data)  # sheds a subclass, such as the YAML reader's
    if isinstance(data, StringMap):
        return StringMap({str(key): str(item) for key, item in data.items()})
    if isinstance(data, NilSlice):
        return NilSlice()
    if isinstance(data, SpelledSlice):
        return SpelledSlice(adopt(list(data), depth), data.spelling)
    if isinstance(data, SpelledMap):
        return SpelledMap(adopt(dict(data), depth), data.spelling)
    if isinstance(data, list | tuple):
        return [adopt(item, depth + 1) for item in data]
    if isinstance(data, Struct):
        return replace(data, fields=adopt(data.fields, depth))
    if type(data) in _KINDS and not isinstance(data, dict):
        return data
    if isinstance(data, Mapping):
        return {str(key): adopt(item, depth + 1) for key, item in data.items()}
    raise GoTemplateError(f"a Python {type(data).__name__} cannot be given to a template")


def as_decoded_json(data: object, depth: int = 0) -> Value:
    """JSON data as Go decodes it: every number is a float."""
    check_depth(depth, "data is")
    if isinstance(data, Mapping):
        return {key: as_decoded_json(item, depth + 1) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return [as_decoded_json(item, depth + 1) for item in data]
    return float(str(data)) if type(data) is int else data  # float(data) can overflow
