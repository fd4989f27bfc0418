"""JSON, byte for byte as Go's encoding/json writes it."""

import json
import math
from datetime import datetime

from orchestrator.prompt.go.interpreter.printing import float_text
from orchestrator.prompt.go.interpreter.values import NilSlice, Struct, Value, spelling_of


def to_json(value: Value, *, escape_html: bool = True, indent: str = "") -> str:
    """Raises ValueError for a number that JSON cannot hold."""
    parts: list[str] = []
    _write(parts, value, "\n" if indent else "", indent)
    text = "".join(parts)
    for char in "\u2028\u2029<>&" if escape_html else "\u2028\u2029":
        text = text.replace(char, f"\\u{ord(char):04x}")
    return text


def _write(parts: list[str], value: Value, margin: str, indent: str) -> None:
    members: list[tuple[str | None, Value]]
    if spelling := spelling_of(value):
        parts.append(spelling.json)
        return
    if isinstance(value, Struct):
        members = [(value.json_keys.get(name, name), item) for name, item in value.fields.items()]
    elif isinstance(value, dict):
        members = sorted(value.items())
    elif isinstance(value, list) and not isinstance(value, NilSlice):
        members = [(None, item) for item in value]
    else:
        parts.append(_scalar(value))
        return
    opening, closing = "[]" if isinstance(value, list) else "{}"
    parts.append(opening)
    for index, (key, item) in enumerate(members):
        parts.append(("," if index else "") + margin + indent)
        if key is not None:
            parts.append(_scalar(key) + (": " if indent else ":"))
        _write(parts, item, margin + indent, indent)
    parts.append(margin + closing if members else closing)


def _scalar(value: Value) -> str:
    if isinstance(value, NilSlice):
        return "null"
    if isinstance(value, datetime):
        return f'"{value.isoformat().replace("+00:00", "Z")}"'
    if not isinstance(value, float):
        return json.dumps(value, ensure_ascii=False)
    if not math.isfinite(value):
        raise ValueError(f"JSON cannot hold {float_text(value)}")
    return float_text(value, plain_exponents=range(-6, 21)).replace("e-0", "e-")
