"""Python's keyword arguments, `city="Oslo", days=3`, read as JSON text while they arrive.

Models mix in JSON's words and escapes, so those are read too.
"""

import json
import re
import sys

from orchestrator.formats.json_values import is_not_finite, json_word, typed_value
from orchestrator.formats.repairs import Repair, Repairs
from orchestrator.formats.scanner import Reading, Scanner, Sink, sees_any

# Wider than an identifier, since a schema may name a property "max-age" or "$filter".
KEYWORD = re.compile(r"""[^=,()\[\]{}"'<\n]*""")

_QUOTES = ('"""', "'''", '"', "'")
_BARE_WORD = re.compile(r"""[^\s,:()\[\]{}"'<]*""")
_IN_PARENTHESES = re.compile(r"[^)<]*")
_AFTER_STRING = ",:)]}"  # and "", the end of the text
_BRACKETS = {"[": ("]", "[]"), "(": (")", "[]"), "{": ("}", "{}")}  # the closer, and JSON's pair
_NUM_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}
_ESCAPES = dict(zip("abfnrtv\\'\"/", "\a\b\f\n\r\t\v\\'\"/", strict=True)) | {"\n": ""}


def read_keyword(scanner: Scanner) -> Reading[str]:
    """Reads `name=`, and returns the name, or "" if something else is there."""
    keyword = (yield from scanner.run(KEYWORD)).strip()
    return keyword if keyword and (yield from scanner.accept("=")) else ""


def read_python(scanner: Scanner, keyword: str, sink: Sink, repairs: Repairs) -> Reading[bool]:
    """From after the first keyword up to the closing parenthesis. Says whether it got there."""
    lead = "{"
    while keyword:
        sink(f"{lead}{_dump(keyword)}: ")
        lead = ", "
        yield from scanner.space()
        if (yield from sees_any(scanner, ",)")):
            repairs.add(Repair.EMPTY_VALUE)
            sink("null")
        elif not (yield from _read_value(scanner, sink, repairs)):
            return False
        has_comma = yield from scanner.accept_layout(",")
        yield from scanner.space()
        if (yield from scanner.sees(")")):
            sink("}")
            return True
        keyword = (yield from read_keyword(scanner)) if has_comma else ""
    return False


def _read_value(scanner: Scanner, sink: Sink, repairs: Repairs) -> Reading[bool]:
    """With a stack of its own, so that no depth of brackets can exhaust Python's."""
    brackets: list[tuple[str, str]] = []
    comma, is_key = "", False  # a comma waits, as JSON has none before a closing bracket
    while True:
        yield from scanner.space()
        char = yield from scanner.peek()
        if brackets and char == brackets[-1][0]:
            scanner.take(1)
            sink(brackets.pop()[1][1])
            comma = ""
        elif brackets and char == ",":
            comma, is_key = scanner.take(1) + " ", brackets[-1][0] == "}"
        elif brackets and char == ":":
            sink(scanner.take(1) + " ")
            is_key = False
        else:
            sink(comma)
            comma = ""
            if char in _BRACKETS:
                brackets.append(_BRACKETS[scanner.take(1)])
                sink(brackets[-1][1][0])
                is_key = char == "{"
            elif not (yield from _read_scalar(scanner, is_key, sink, repairs)):
                return False
        if not brackets:
            return True


def _read_scalar(scanner: Scanner, is_key: bool, sink: Sink, repairs: Repairs) -> Reading[bool]:
    word = yield from scanner.run(_BARE_WORD)
    if word.lower() in ("", "r", "u"):
        for quote in _QUOTES:
            if (yield from scanner.accept(quote)):
                return (yield from _read_string(scanner, quote, word.lower() == "r", sink))
    if not (word and (yield from scanner.peek())):
        sink(word)
        return False
    if word.lstrip("+-") == "float" and (yield from scanner.accept("(")):
        word = (yield from scanner.run(_IN_PARENTHESES)).strip("'\" ")
        yield from scanner.accept(")")
    if is_key:
        sink(_dump(word))
    else:
        sink(json_word(word, repairs) if is_not_finite(word) else typed_value(word, set()))
    return True


def _read_string(scanner: Scanner, quote: str, is_raw: bool, sink: Sink) -> Reading[bool]:
    def write(text: str) -> None:
        sink(_dump(text)[1:-1])

    sink('"')
    while marker := (yield from scanner.stream_until((quote, "\\"), write)):
        scanner.take(len(marker))
        if marker == quote:
            # LFM2.5's template does not escape, so its models write 'it's'.
            blanks = yield from scanner.space()
            if (yield from scanner.peek()) in _AFTER_STRING:
                sink('"')
                return True
            write(quote + blanks)
        elif is_raw:
            yield from scanner.peek()
            write(marker + scanner.take(1))
        else:
            sink((yield from _read_escape(scanner)))
    return False


def _read_escape(scanner: Scanner) -> Reading[str]:
    """What follows a backslash, as it is written in a JSON string."""
    char = yield from scanner.peek()
    if char in _ESCAPES:
        return _dump(_ESCAPES[scanner.take(1)])[1:-1]
    if size := _NUM_HEX_DIGITS.get(char):
        scanner.take(1)
        digits = yield from _read_digits(scanner, "0123456789abcdefABCDEF", size)
        if len(digits) < size or int(digits, 16) > sys.maxunicode:
            return f"\\\\{char}{digits}"
        code = int(digits, 16)
    elif digits := (yield from _read_digits(scanner, "01234567", 3)):
        code = int(digits, 8)
    else:
        return "\\\\"  # Python keeps a backslash that escapes nothing, as in "\d+"
    # Half a surrogate pair stays an escape, which a JSON parser joins to the other half.
    return json.dumps(chr(code), ensure_ascii=0xD800 <= code <= 0xDFFF)[1:-1]


def _read_digits(scanner: Scanner, allowed: str, most: int) -> Reading[str]:
    digits = ""
    while len(digits) < most and (yield from sees_any(scanner, list(allowed))):
        digits += scanner.take(1)
    return digits


def _dump(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
