"""The values of Go's string, character and number constants."""

import math
import re

from orchestrator.prompt.go.interpreter.errors import GoTemplateError
from orchestrator.prompt.go.interpreter.values import int64, utf8

_ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-3][0-7]{2}|.)")
_SHORT_ESCAPES = dict(zip(b"abfnrtv\\", b"\a\b\f\n\r\t\v\\", strict=True))


def string_value(literal: str) -> str:
    if literal.startswith("`"):
        return literal[1:-1].replace("\r", "")
    return _unescape(literal).decode(errors="replace")


def char_value(literal: str) -> int:
    raw = _unescape(literal)
    if len(raw) == 1:
        return raw[0]
    if len(text := raw.decode(errors="replace")) != 1:
        raise GoTemplateError(f"{literal} is not one character; strings take double quotes")
    return ord(text)


def number_value(literal: str) -> int | float:
    try:
        if re.search(r"[.pP]" if "x" in literal.lower() else r"[.eE]", literal):
            real = float.fromhex(literal) if "x" in literal.lower() else float(literal)
            if math.isfinite(real):
                return real
        elif (whole := integer_value(literal)) == int64(whole):
            return whole
    except (ValueError, OverflowError):
        raise GoTemplateError(f"{literal} is not a number") from None
    raise GoTemplateError(f"{literal} does not fit in 64 bits")


def integer_value(literal: str) -> int:
    """Raises ValueError. In Go a leading zero means octal."""
    return int(literal, 8 if re.fullmatch(r"[+-]?0[0-9_]+", literal) else 0)


def _unescape(literal: str) -> bytes:
    """Bytes, since \\x and octal escapes may spell out one character between them."""

    def replace(match: re.Match[bytes]) -> bytes:
        escape = match[1]
        if escape == literal[0].encode():
            return escape
        if escape[0] in _SHORT_ESCAPES:
            return bytes([_SHORT_ESCAPES[escape[0]]])
        if len(escape) == 3:
            return bytes([int(escape[1:], 16) if escape.startswith(b"x") else int(escape, 8)])
        if len(escape) > 3 and (code := int(escape[1:], 16)) <= 0x10FFFF:
            return utf8(chr(code))
        raise GoTemplateError(f"bad escape in {literal}")

    return _ESCAPE.sub(replace, utf8(literal[1:-1]))
