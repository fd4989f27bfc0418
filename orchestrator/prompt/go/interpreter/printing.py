"""Values as text, in the manner of Go's fmt and strconv."""

import math
import re
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal

from orchestrator.prompt.go.interpreter.budget import RenderBudget
from orchestrator.prompt.go.interpreter.values import Struct, Value, spelling_of, type_name, utf8

_VERB = re.compile(
    r"%(?P<flags>[-+# 0]*+)(?P<width>[0-9]{1,18}+|\*)?(?:\.(?P<precision>[0-9]{1,18}+|\*|))?"
    r"(?:\[(?P<index>[0-9]{1,9})\])?(?P<verb>.?)",
    re.DOTALL,
)
_SHORT_ESCAPES = dict(zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True))
_INTEGER_FORMATS = {"d": "d", "v": "d", "b": "b", "o": "o", "x": "x", "X": "X"}


def show(value: Value) -> str:
    """The verb %v."""
    return value if isinstance(value, str) else _compose(value, _show_scalar)


def sprint(*values: Value) -> str:
    """Go puts a space between two operands only when neither is a string."""
    parts = []
    for index, value in enumerate(values):
        if index and not isinstance(value, str) and not isinstance(values[index - 1], str):
            parts.append(" ")
        parts.append(show(value))
    return "".join(parts)


def quote(text: str) -> str:
    return '"' + text.translate({ord(char): _escape(char) for char in set(text)}) + '"'


def float_text(number: float, plain_exponents: range = range(-4, 6)) -> str:
    """The fewest digits that read back exactly, with an exponent outside the given range."""
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "+Inf" if number > 0 else "-Inf"
    exact = Decimal(repr(number)).normalize()
    if exact.adjusted() in plain_exponents:
        return f"{exact:f}"
    return f"{exact.scaleb(-exact.adjusted()):f}e{exact.adjusted():+03d}"


def sprintf(budget: RenderBudget, layout: str, *values: Value) -> str:
    """A wrong verb or count is no error: Go writes a complaint into the text."""
    position = 0
    is_indexed = False

    def size(digits: str | None) -> int | None:
        nonlocal position
        if digits != "*":
            return None if digits is None else int(digits or 0)
        position += 1
        given = values[position - 1] if position <= len(values) else None
        return given if type(given) is int else None

    def expand(match: re.Match[str]) -> str:
        nonlocal position, is_indexed
        budget.spend_steps()
        flags, verb = "".join(set(match["flags"])), match["verb"]
        width, precision = size(match["width"]) or 0, size(match["precision"])
        if width < 0:
            flags, width = flags + "-", -width
        if precision is not None and precision < 0:
            precision = None
        if verb in ("", "%"):
            return verb or "%!(NOVERB)"
        if match["index"]:
            is_indexed = True
            if not 1 <= int(match["index"]) <= len(values):
                return f"%!{verb}(BADINDEX)"
            position = int(match["index"]) - 1
            budget.spend_on_all_of(values[position])  # it can be used any number of times
        if position >= len(values):
            return f"%!{verb}(MISSING)"
        value = values[position]
        position += 1
        if verb == "T":
            value, verb = type_name(value), "s"

        def scalar(item: Value) -> str:
            budget.spend_chars(width + (precision or 0))
            return _format_scalar(item, verb, flags, width, precision)

        return _compose(value, scalar, name_fields=verb == "v" and "+" in flags)

    text = _VERB.sub(expand, layout)
    if position < len(values) and not is_indexed:
        text += f"%!(EXTRA {', '.join(map(_with_type, values[position:]))})"
    return text


def _compose(value: Value, scalar: Callable[[Value], str], name_fields: bool = False) -> str:
    if spelling := spelling_of(value):
        return scalar(spelling.text)
    parts = []
    if isinstance(value, list):
        for item in value:
            parts.append(_compose(item, scalar, name_fields))
        return f"[{' '.join(parts)}]"
    if isinstance(value, dict):
        for key, item in sorted(value.items()):
            parts.append(f"{scalar(key)}:{_compose(item, scalar, name_fields)}")
        return f"map[{' '.join(parts)}]"
    if isinstance(value, Struct):
        for name, item in value.fields.items():
            parts.append((f"{name}:" if name_fields else "") + _compose(item, scalar, name_fields))
        return f"{{{' '.join(parts)}}}"
    return scalar(value)


def _show_scalar(value: Value) -> str:
    if value is None:
        return "<nil>"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return float_text(value)
    if isinstance(value, datetime):
        fraction = f".{value.microsecond:06d}".rstrip("0").rstrip(".")
        return f"{value:%Y-%m-%d %H:%M:%S}{fraction} {value:%z %Z}"
    return str(value)


def _with_type(value: Value) -> str:
    return "<nil>" if value is None else f"{type_name(value)}={show(value)}"


def _format_scalar(value: Value, verb: str, flags: str, width: int, precision: int | None) -> str:
    fill = "0" if "0" in flags and "-" not in flags else " "
    if isinstance(value, str | datetime) and verb in "svqxX":
        text = _format_string(
            show(value)[:precision], "q" if verb == "v" and "#" in flags else verb
        )
    elif type(value) is int and verb in "cqU":
        char = chr(value) if 0 <= value <= 0x10FFFF and not 0xD800 <= value < 0xE000 else "\ufffd"
        escaped = {"'": "\\'", '"': '"'}.get(char) or _escape(char)
        text = {"c": char, "q": f"'{escaped}'", "U": f"U+{value:04X}"}[verb]
    elif (digits := _format_digits(value, verb, flags, precision)) is not None:
        is_negative = math.copysign(1, value) < 0
        plus = "+" if "+" in flags and verb != "v" else " " if " " in flags else ""
        text = ("-" if is_negative else plus) + digits
        text = text.zfill(width) if fill == "0" else text
    elif verb == "v" or (verb == "t" and isinstance(value, bool)):
        text = show(value)
    else:
        return f"%!{verb}({_with_type(value)})"
    return text.ljust(width) if "-" in flags else text.rjust(width, fill)


def _format_string(text: str, verb: str) -> str:
    if verb in "xX":
        return utf8(text).hex() if verb == "x" else utf8(text).hex().upper()
    return quote(text) if verb == "q" else text


def _format_digits(value: Value, verb: str, flags: str, precision: int | None) -> str | None:
    """A number without its sign; None if the verb is not one for this value."""
    if type(value) is int and verb in _INTEGER_FORMATS:
        prefixes = {"b": "0b", "o": "0", "x": "0x", "X": "0X"} if "#" in flags else {}
        digits = format(abs(value), _INTEGER_FORMATS[verb])
        return prefixes.get(verb, "") + digits.zfill(precision or 0)
    if not isinstance(value, float) or verb not in "veEfFgG":
        return None
    if not math.isfinite(value) or (precision is None and verb in "vgG"):
        digits = float_text(abs(value)).lstrip("+")
        return digits.replace("e", "E") if verb == "G" else digits
    return format(abs(value), f".{6 if precision is None else precision}{verb.replace('v', 'g')}")


def _escape(char: str) -> str:
    if char in _SHORT_ESCAPES:
        return "\\" + _SHORT_ESCAPES[char]
    if char.isprintable():
        return char
    code = ord(char)
    if code < 0x80:
        return f"\\x{code:02x}"
    return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"
