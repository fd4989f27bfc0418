"""Finds calls that are written as JSON objects, anywhere in a text."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from orchestrator.formats.json_values import repaired_json
from orchestrator.formats.repairs import Repairs

_OBJECT_START = re.compile(r'\{\s*"')
_SURROGATE = re.compile("[\ud800-\udfff]")
_DECODER = json.JSONDecoder(strict=False)  # models leave line breaks in strings unescaped


class ParsedCall(NamedTuple):
    name: str
    arguments: str  # meant to be a JSON object

    def repaired(self, repairs: Repairs) -> "ParsedCall":
        return self._replace(arguments=repaired_json(self.arguments, repairs) or self.arguments)

    @property
    def values(self) -> dict[str, Any] | None:
        with suppress(ValueError, RecursionError):
            if isinstance(values := _DECODER.decode(self.arguments), dict):
                return values
        return None


def json_calls(text: str, keys: tuple[str, str]) -> Iterator[ParsedCall]:
    name_key, arguments_key = keys
    for found in _objects(text):
        # This is how Go templates show a model its earlier calls, and it may follow suit.
        call = inner if isinstance(inner := found.get("function"), dict) else found
        name, arguments = call.get(name_key), call.get(arguments_key, call.get("parameters"))
        if isinstance(name, str) and arguments is not None:
            text = arguments if isinstance(arguments, str) else as_json(arguments)
            yield ParsedCall(printable(name), printable(text))


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def printable(text: str) -> str:
    """JSON can spell half a surrogate pair, which no reply could be encoded with."""
    return _SURROGATE.sub("\ufffd", text)


def _objects(text: str) -> Iterator[dict[str, Any]]:
    position = 0
    while found := _OBJECT_START.search(text, position):
        try:
            value, position = _DECODER.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            position = max(error.pos, found.end())  # so that no text is read twice
        except (ValueError, RecursionError):
            return  # a number of thousands of digits, or as many brackets
        else:
            yield value
