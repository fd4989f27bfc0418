"""Reads a call's arguments in each syntax, and writes them as JSON text while they arrive.

Each reader says whether it came to the end of the arguments. It never closes what was left open.
"""

import ast
import json
import re
import warnings

from orchestrator.formats.scanner import Reading, Scanner, Sink
from orchestrator.formats.schemas import Schema, property_types, type_name
from orchestrator.formats.syntax import TaggedArguments, words

_IN_STRING = re.compile(r'[^"\\]*')
# No JSON has "<" or "`" between its strings: there, a closer has come too early.
_BETWEEN_STRINGS = re.compile(r'[^"{}\[\]<`]*')
_BARE_WORD = re.compile(r"[^{}\[\],:<]*")
_PYTHON_WORDS = {"None": "null", "True": "true", "False": "false"}


def read_json(scanner: Scanner, sink: Sink) -> Reading[bool]:
    """An object, an array or a string, as it is written."""
    depth = 0
    while (char := (yield from scanner.peek())) and char in '"{}[]':
        sink(scanner.take(1))
        if char != '"':
            depth += 1 if char in "{[" else -1
        elif not (yield from _read_rest_of_string(scanner, sink)):
            return False
        if depth <= 0:
            return True
        yield from scanner.stream_run(_BETWEEN_STRINGS, sink)
    return False


def _read_rest_of_string(scanner: Scanner, sink: Sink) -> Reading[bool]:
    while True:
        yield from scanner.stream_run(_IN_STRING, sink)
        char = scanner.take(1)
        sink(char)
        if char != "\\":
            return bool(char)
        yield from scanner.peek()
        sink(scanner.take(1))


def read_quoted(scanner: Scanner, quote: str, sink: Sink) -> Reading[bool]:
    depth = 0
    while True:
        if (yield from scanner.accept(quote)):
            if not (yield from _read_bare_string(scanner, (quote,), sink)):
                return False
        elif (char := (yield from scanner.peek())) in ("", "<"):
            return False
        elif char in ",:":
            sink(scanner.take(1) + " ")
        elif char in "{}[]":
            sink(scanner.take(1))
            depth += 1 if char in "{[" else -1
            if depth <= 0:
                return True
        elif word := (yield from scanner.run(_BARE_WORD)).strip():
            is_key = (yield from scanner.peek()) == ":"
            sink(_dump(word.strip('"')) if is_key else _PYTHON_WORDS.get(word, word))


def read_tagged(
    scanner: Scanner, tags: TaggedArguments, closer: str, schema: Schema, sink: Sink
) -> Reading[bool]:
    sink("{")
    comma = ""
    while True:
        yield from scanner.space()
        if (yield from sees_any(scanner, words(closer))):
            sink("}")
            return True
        if not (yield from scanner.accept(tags.before_key.strip())):
            return False
        scanner.start_recording()
        yield from scanner.stream_until((words(tags.after_key)[0],), len)
        key = scanner.stop_recording().strip()
        if not (yield from scanner.accept_layout(tags.after_key)):
            sink(comma + _dump(key)[:-1])
            return False
        sink(f"{comma}{_dump(key)}: ")
        comma = ", "
        types = property_types(schema, key)
        if tags.type_flags and (yield from scanner.accept(tags.type_flags[0])):
            types = {"string"}
        elif tags.type_flags and (yield from scanner.accept(tags.type_flags[1])):
            types = set()
        if not (yield from _read_tagged_value(scanner, tags, types, sink)):
            return False


def sees_any(scanner: Scanner, choices: list[str]) -> Reading[bool]:
    for word in choices:
        if (yield from scanner.sees(word)):
            return True
    return False


def _read_tagged_value(
    scanner: Scanner, tags: TaggedArguments, types: set[str], sink: Sink
) -> Reading[bool]:
    ends = (tags.padding + tags.after_value, tags.after_value)
    yield from scanner.accept(tags.padding)
    if types - {"null"} == {"string"}:
        nulls = [word + end for word in ("null", "None") for end in ends]
        if "null" not in types or not (yield from sees_any(scanner, nulls)):
            return (yield from _read_bare_string(scanner, ends, sink))
    # Only the whole of such a value shows whether it is JSON, a Python literal or a string.
    parts: list[str] = []
    end = yield from scanner.stream_until(ends, parts.append)
    scanner.take(len(end))
    text = "".join(parts)
    sink(typed_value(text, types) if end else text)
    return bool(end)


def _read_bare_string(scanner: Scanner, ends: tuple[str, ...], sink: Sink) -> Reading[bool]:
    sink('"')
    end = yield from scanner.stream_until(ends, lambda text: sink(_dump(text)[1:-1]))
    if end:
        scanner.take(len(end))
        sink('"')
    return bool(end)


def typed_value(text: str, types: set[str]) -> str:
    """As JSON: the value that the text spells in JSON or Python, or else the text as a string."""
    for parse in (json.loads, _python_literal):
        try:
            value = parse(text.strip())
            written = _dump(value)
            written.encode()  # an escape may have stood for half a character
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if "string" not in types or type_name(value) in types - {"string"}:
            return written
    return _dump(text)


def _python_literal(text: str) -> object:
    with warnings.catch_warnings(action="ignore"):
        value = ast.literal_eval(text)
    if not type_name(value):
        raise ValueError("JSON has no such type")
    return value


def _dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)
