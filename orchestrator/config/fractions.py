"""Fractions where a whole number belongs. LocalAI cuts them at the point, so folders have them."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

from gallery.yaml_reader import PlainScalar
from orchestrator.config.schema.model import SECTIONS
from orchestrator.config.schema.options import key_of
from orchestrator.config.unused import Key

_DECIMAL = re.compile(r"[+-]?(\d*\.\d*([eE][+-]?\d+)?|\d+[eE][+-]?\d+)", re.ASCII)


class Fraction(NamedTuple):
    key: Key
    name: str  # dotted
    written: str
    whole: int


def _kinds(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _kinds(argument)


def _is_whole(annotation: Any) -> bool:
    kinds = list(_kinds(annotation))
    return int in kinds and float not in kinds


_WHOLE_KEYS = {
    *(
        (*at, name)
        for at, section in SECTIONS.items()
        for name, field in section.model_fields.items()
        if _is_whole(field.annotation)
    ),
    *(("replicas",), ("max_model_len",), ("tensor_parallel_size",)),
}
_NEVER_ZERO = {("replicas",), ("replicas", "max"), ("replicas", "queue")}


def make_whole(data: dict[str, Any], at: tuple[str, ...] = ()) -> list[Fraction]:
    """Rewrites such numbers in a model's YAML, and returns those that lost something."""
    fractions = []
    for name, value in data.items():
        key = (*at, name)
        if key in SECTIONS and isinstance(value, dict):
            fractions += make_whole(value, key)
        elif key == ("options",) or key in _WHOLE_KEYS:
            read = _option if key == ("options",) else _number
            if isinstance(value, list):
                for index, item in enumerate(value):
                    value[index] = read(item, (*key, index), key, fractions)
            else:
                data[name] = read(value, key, key, fractions)
    return fractions


def _option(item: Any, place: Key, _: tuple[str, ...], fractions: list[Fraction]) -> Any:
    if not (isinstance(item, str) and (key := (key_of(item) or "",)) in _WHOLE_KEYS):
        return item
    name, colon, text = item.partition(":")
    return name + colon + str(_number(text, place, key, fractions))


def _number(value: Any, place: Key, key: tuple[str, ...], fractions: list[Fraction]) -> Any:
    if not (isinstance(value, str) and _DECIMAL.fullmatch(value.strip())):
        return value
    try:
        number = float(value)
        whole = math.trunc(number)
    except (ValueError, OverflowError):  # the schema says what is wrong with it
        return value
    if whole != number:
        whole = whole or int(key in _NEVER_ZERO)
        fractions.append(Fraction(place, ".".join(key), value.strip(), whole))
    return PlainScalar(whole)
