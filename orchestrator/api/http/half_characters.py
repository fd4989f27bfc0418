"""Mends the characters that a client cut in half when it shortened a text.

JavaScript and Java cut between the two halves of a surrogate pair, and other languages between
the bytes of UTF-8. An agent would resend that text at every step, so a refusal ends its work.
"""

import re

_HIGH, _LOW = rb"[89ab][0-9a-f]{2}", rb"[c-f][0-9a-f]{2}"
_LONE_ESCAPE = re.compile(
    rb"\\u(?i:d(?:%b(?!\\ud%b)|(?<!\\ud%b\\ud)%b))" % (_HIGH, _LOW, _HIGH, _LOW)
)
# The same halves, written as if they were characters.
_RAW_HIGH, _RAW_LOW = rb"[\xa0-\xaf][\x80-\xbf]", rb"[\xb0-\xbf][\x80-\xbf]"
_LONE_RAW = re.compile(
    rb"\xed(?:%b(?!\xed%b)|(?<!\xed%b\xed)%b)" % (_RAW_HIGH, _RAW_LOW, _RAW_HIGH, _RAW_LOW)
)
# A first byte alone is more likely a letter of Latin-1, which must not be lost quietly.
_CUT_SHORT = re.compile(rb"[\xe0-\xf4][\x80-\xbf](?:(?<=[\xf0-\xf4].)[\x80-\xbf])?(?![\x80-\xbf])")
_NEVER_IN_UTF8 = b"\xff"
_REPLACEMENT = "\ufffd".encode()


def mend_json(text: bytes) -> bytes:
    """The JSON with U+FFFD for each half of a character."""
    return _CUT_SHORT.sub(_REPLACEMENT, _LONE_RAW.sub(_REPLACEMENT, mend_escapes(text)))


def mend_escapes(text: bytes) -> bytes:
    if _NEVER_IN_UTF8 in text:
        return text
    masked = text.replace(b"\\\\", _NEVER_IN_UTF8)  # an escaped backslash starts no escape
    return _LONE_ESCAPE.sub(_REPLACEMENT, masked).replace(_NEVER_IN_UTF8, b"\\\\")
