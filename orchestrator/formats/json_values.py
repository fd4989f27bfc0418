"""Reads JSON as models write it, and passes it on as strict JSON while it arrives.

Well-formed JSON passes byte for byte, and so does a fault that has no safe repair.
"""

import ast
import json
import math
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress

from orchestrator.formats.repairs import Repair, Repairs
from orchestrator.formats.scanner import Reading, Scanner, Sink, sees_any
from orchestrator.formats.schemas import type_name

_PLAIN = re.compile(r"""[^"'`\\<\x00-\x1f]*""")
# No JSON has "<" or "`" between its strings: there, a closer has come too early.
_BARE_WORD = re.compile(r"""[^{}\[\],:"<`]*""")
_KEY = re.compile(r"[\w.$@/-]*")  # one that is bare
_JSON_WORD = re.compile(r"true|false|null|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_MAYBE_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity|\d+(\.\d+)?e\+?\d+)", re.I | re.ASCII)
_WORDS = {"none": "null", "null": "null", "undefined": "null", "true": "true", "false": "false"}
_PYTHON_WORDS = ("None", "True", "False")
_CLOSING = {"{": "}", "[": "]"}
_HEX_DIGITS = frozenset("0123456789abcdefABCDEF")


class JsonReader:
    """One object, array or string. A `quote` makes it Gemma's notation, whose keys are bare."""

    def __init__(
        self,
        scanner: Scanner,
        sink: Sink,
        repairs: Repairs,
        *,
        closers: Sequence[str] = (),  # the words that follow the arguments
        quote: str = "",
    ) -> None:
        self._scanner = scanner
        self._sink = sink
        self._repairs = repairs
        self._closers = closers
        self._quote = quote
        self._open: list[str] = []  # the brackets that are yet to come
        self._last = ""  # the last bracket, comma or colon, or "" after a value
        self._is_sound = True

    def read(self) -> Reading[bool]:
        """Says whether it came to the end."""
        scanner, held = self._scanner, ""
        while True:
            blanks = yield from scanner.space()
            held += "" if self._quote else blanks
            char = yield from scanner.peek()
            if char in (",", "}", "]") and self._last == ":":
                self._repairs.add(Repair.EMPTY_VALUE)
                self._sink(held + "null")
                held = self._last = ""
            if char == "," and self._last != ",":
                # It waits, as JSON has none before a closing bracket.
                self._last = scanner.take(1)
                held += ", " if self._quote else ","
                continue
            if char in ("}", "]") and self._last == ",":
                self._repairs.add(Repair.COMMA)
                held = ""
            is_quote = self._quote and (yield from sees_any(scanner, (self._quote, "`")))
            if char in ("", "<", "`") and not is_quote:
                return (yield from self._close_brackets(held))
            self._sink(held)
            held = ""
            if not (yield from self._read_token(char)):
                return False
            if not self._open:
                return True

    def _read_token(self, char: str) -> Reading[bool]:
        is_value = self._last == ":"
        scanner, self._last = self._scanner, ""
        if char == "<":
            scanner.take(len(self._quote))
            return (yield from self._read_tagged_string())
        if char in "\"'`":
            return (yield from self._read_string(scanner.take(1), is_value))
        if char not in "{}[],:":
            return (yield from self._read_word())
        self._sink(scanner.take(1) + (" " if self._quote and char in ",:" else ""))
        if char in _CLOSING:
            self._open.append(_CLOSING[char])
        elif char in "}]" and self._open:
            self._open.pop()
        self._last = "" if char in "}]" else char
        return True

    def _close_brackets(self, held: str) -> Reading[bool]:
        """Only after a whole value, and only if the model itself has ended the call."""
        scanner = self._scanner
        if (yield from scanner.peek()):
            is_over = yield from sees_any(scanner, self._closers)
        else:
            is_over = scanner.turn_ended
        if not (is_over and self._open and self._is_sound) or self._last:
            self._sink(held)
            return False
        self._repairs.add(Repair.CLOSING_TAG)
        self._sink("".join(reversed(self._open)))
        return True

    def _read_word(self) -> Reading[bool]:
        text = yield from self._scanner.run(_BARE_WORD)
        word, following = text.rstrip(), (yield from self._scanner.peek())
        if not (following or self._scanner.turn_ended):
            self._sink(text)
            return False
        if following == ":":
            self._repairs.update(() if self._quote else [Repair.QUOTES])
            written = dump(word)
        elif self._quote and word in _PYTHON_WORDS:  # as Gemma's template prints them
            written = _WORDS[word.lower()]
        else:
            written = json_word(word, self._repairs)
            if self._quote and not written:
                self._repairs.add(Repair.QUOTES)
                written = dump(word)
            self._is_sound &= bool(written)
        self._sink((written or word) + ("" if self._quote else text[len(word) :]))
        return True

    def _read_tagged_string(self) -> Reading[bool]:
        scanner, quote = self._scanner, self._quote
        ends = [f"{wrong}}}{closer}" for wrong in ('"', "") for closer in self._closers]
        self._sink('"')
        while end := (yield from scanner.stream_until((quote, *ends), self._write)):
            scanner.take(len(end))
            if end != quote:
                if (yield from scanner.peek()):
                    self._write(end)
                    continue
                self._repairs.add(Repair.OPEN_VALUE)
                scanner.unread(end.removeprefix('"'))
            self._sink('"')
            return True
        return False

    def _read_string(self, quote: str, is_value: bool) -> Reading[bool]:
        """`is_value` is for that of an object's member."""
        scanner = self._scanner
        if is_sloppy := bool(self._quote) or quote == "'":
            self._repairs.add(Repair.QUOTES)
        ends = self._ends_member if is_value else self._ends
        self._sink('"')
        while True:
            yield from scanner.stream_run(_PLAIN, self._sink)
            if self._quote and (yield from scanner.accept(self._quote)):
                break
            if not (char := scanner.take(1)):
                return False
            if char == "\\":
                self._sink((yield from self._read_escape(quote)))
            elif char == quote and (not is_sloppy or (yield from scanner.ahead(ends()))):
                break
            else:
                self._repairs.update([Repair.ESCAPES] if char < " " and not self._quote else ())
                self._write(char)
        self._sink('"')
        return True

    def _ends(self) -> Reading[bool]:
        """A model that picks the wrong quotes seldom escapes them, as in 'it's'."""
        yield from self._scanner.space()
        return (yield from self._scanner.peek()) in ("", ",", ":", "}", "]")

    def _ends_member(self) -> Reading[bool]:
        """Another key or the object's end must follow, unlike in "say "hi", then go"."""
        scanner = self._scanner
        if (yield from scanner.accept_layout(",")):
            yield from scanner.space()
            if (yield from scanner.run(_KEY)):
                yield from scanner.space()
                return (yield from scanner.peek()) in ("", ":")
            return True
        if (yield from scanner.accept("}")):
            return (yield from scanner.peek()) not in ('"', "'", ")", ";")
        return (yield from scanner.peek()) == ""

    def _read_escape(self, quote: str) -> Reading[str]:
        scanner = self._scanner
        char = yield from scanner.peek()
        if char in '"\\/bfnrt':  # or "", the end of the text
            return "\\" + scanner.take(1)
        if char == "u":
            yield from scanner.peek(4)
            if _HEX_DIGITS.issuperset((digits := scanner.take(5))[1:]):
                return "\\" + digits
            scanner.unread(digits)
        self._repairs.update(() if char == quote else [Repair.ESCAPES])
        return scanner.take(1) if char == "'" else "\\\\"  # as in "\d+"

    def _write(self, text: str) -> None:
        self._sink(dump(text)[1:-1])


def json_word(word: str, repairs: Repairs) -> str:
    """A bare number, truth value or null as JSON spells it, or "" for any other word."""
    if is_not_finite(word):
        repairs.add(Repair.NOT_FINITE)
        return "null"
    if _JSON_WORD.fullmatch(word):
        return word
    if written := _WORDS.get(word.lower()) or _number(word):
        repairs.add(Repair.SPELLING)
    return written


def is_not_finite(word: str) -> bool:
    """Also of a number such as 1e999, which parsers either refuse or read as infinity."""
    return bool(_MAYBE_NOT_FINITE.fullmatch(word)) and not math.isfinite(float(word))


def _number(word: str) -> str:
    for base in (10, 0):
        with suppress(ValueError):
            return str(int(word, base))
    with suppress(ValueError):
        if math.isfinite(number := float(word)):
            return repr(number)
    return ""


def repaired_json(text: str, repairs: Repairs) -> str:
    """A whole object or array as strict JSON, or "" if no repair makes it that."""
    parts: list[str] = []
    scanner, needed = Scanner.over(text.strip()), Repairs()
    if text.lstrip().startswith(("{", "[")):
        next(JsonReader(scanner, parts.append, needed).read(), None)
    if scanner.num_unread or load(written := "".join(parts)) is None:
        return ""
    repairs |= needed
    return written


def typed_value(text: str, types: set[str], repairs: Repairs | None = None) -> str:
    """As JSON: the value that the text spells in JSON or Python, or else the text as a string."""
    needed = Repairs()
    written = _literal(text.strip()) or repaired_json(text, needed)
    if not written and types:
        written = json_word(text.strip(), needed)
    if "string" in types and written:
        # Any text is a well-formed string, so there is nothing to repair.
        written = written if not needed and type_name(load(written)) in types - {"string"} else ""
    if not written or (needed and not types):
        return dump(text)
    if repairs is not None:
        repairs |= needed
    return written


def _literal(text: str) -> str:
    for parse in (json.loads, _python_literal):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            written = dump(parse(text))
            written.encode()  # an escape may have stood for half a character
            return written
    return ""


def _python_literal(text: str) -> object:
    with warnings.catch_warnings(action="ignore"):
        value = ast.literal_eval(text)
    if not type_name(value):
        raise ValueError("JSON has no such type")
    return value


def load(text: str) -> object:
    """The value of strict JSON, or None."""
    try:
        return json.loads(text, parse_constant=int)  # which refuses NaN and Infinity
    except (ValueError, RecursionError):
        return None


def dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)
