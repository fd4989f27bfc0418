"""The functions of text/template itself, and sprig's for defaults, types and JSON."""

import json
from functools import partial
from typing import NoReturn
from urllib.parse import quote_plus

from orchestrator.prompt.go.interpreter.budget import RenderBudget
from orchestrator.prompt.go.interpreter.encoding import to_json
from orchestrator.prompt.go.interpreter.functions.function import TemplateFunction
from orchestrator.prompt.go.interpreter.printing import show, sprint, sprintf
from orchestrator.prompt.go.interpreter.values import StringMap, Value, kind_of, type_name, utf8

_HTML_ESCAPES = str.maketrans(
    {"<": "&lt;", ">": "&gt;", "&": "&amp;", "'": "&#39;", '"': "&#34;", "\0": "\ufffd"}
)


def _equals(left: Value, *candidates: Value) -> bool:
    for right in candidates:
        if left is not None and right is not None:
            _check_comparable(left, right, ("bool", "int", "float64", "string"))
        if left == right:
            return True
    return False


def _less(left: Value, right: Value) -> bool:
    _check_comparable(left, right, ("int", "float64", "string"))
    return bool(left < right)


def _check_comparable(left: Value, right: Value, kinds: tuple[str, ...]) -> None:
    if type(left) is not type(right) or kind_of(left) not in kinds:
        raise ValueError(f"cannot compare {type_name(left)} with {type_name(right)}")


def _length(value: Value) -> int:
    if not isinstance(value, str | list | dict):
        raise ValueError(f"{type_name(value)} has no length")
    return len(utf8(value) if isinstance(value, str) else value)


def _index(budget: RenderBudget, value: Value, *keys: Value) -> Value:
    for key in keys:
        if isinstance(value, dict) and isinstance(key, str):
            value = value.get(key, "" if isinstance(value, StringMap) else None)
        elif isinstance(value, str | list) and type(key) is int:
            if isinstance(value, str):
                budget.spend_chars(len(value))
                value = utf8(value)
            if not 0 <= key < len(value):
                raise ValueError(f"{key} is out of range for a length of {len(value)}")
            value = value[key]
        else:
            raise ValueError(f"cannot index {type_name(value)} with {type_name(key)}")
    return value


def _js(*values: Value) -> str:
    text = sprint(*values)
    escapes = {c: f"\\u{ord(c):04X}" for c in set(text) if c in "<>&=" or not c.isprintable()}
    return text.translate(str.maketrans(escapes | {c: "\\" + c for c in "\\'\""}))


def _fail(message: str) -> NoReturn:
    raise ValueError(message[:500])


def _must_from_json(budget: RenderBudget, text: str) -> Value:
    try:
        value = json.loads(text, parse_int=float, parse_constant=_fail)
        if "\\ud" in text.lower():  # Go reads half a surrogate pair as U+FFFD
            units = json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass")
            value = json.loads(units.decode("utf-16", "replace"))
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    budget.spend_on_all_of(value)
    return value


def _from_json(budget: RenderBudget, text: str) -> Value:
    try:
        return _must_from_json(budget, text)
    except ValueError:
        return None


_to_raw_json = TemplateFunction(partial(to_json, escape_html=False), object)
_to_pretty_json = TemplateFunction(partial(to_json, indent="  "), object)

GO_FUNCTIONS = {
    "eq": TemplateFunction(_equals, object, object, rest=object, shallow=True),
    "ne": TemplateFunction(lambda a, b: not _equals(a, b), object, object, shallow=True),
    "lt": TemplateFunction(_less, object, object),
    "le": TemplateFunction(lambda a, b: _less(a, b) or a == b, object, object),
    "gt": TemplateFunction(lambda a, b: not _less(a, b) and a != b, object, object),
    "ge": TemplateFunction(lambda a, b: not _less(a, b), object, object),
    "not": TemplateFunction(lambda value: not value, object, shallow=True),
    "len": TemplateFunction(_length, object, shallow=True),
    "index": TemplateFunction(_index, object, rest=object, metered=True, shallow=True),
    "print": TemplateFunction(sprint, rest=object),
    "println": TemplateFunction(lambda *values: " ".join(map(show, values)) + "\n", rest=object),
    "printf": TemplateFunction(sprintf, str, rest=object, metered=True),
    "html": TemplateFunction(lambda *values: sprint(*values).translate(_HTML_ESCAPES), rest=object),
    "js": TemplateFunction(_js, rest=object),
    "urlquery": TemplateFunction(lambda *values: quote_plus(utf8(sprint(*values))), rest=object),
}

FUNCTIONS = {
    **GO_FUNCTIONS,
    "default": TemplateFunction(
        lambda fallback, given=None, *_: given or fallback, object, rest=object, shallow=True
    ),
    "empty": TemplateFunction(lambda value: not value, object, shallow=True),
    "coalesce": TemplateFunction(
        lambda *items: next(filter(None, items), None), rest=object, shallow=True
    ),
    "all": TemplateFunction(lambda *items: all(items), rest=object, shallow=True),
    "any": TemplateFunction(lambda *items: any(items), rest=object, shallow=True),
    "ternary": TemplateFunction(
        lambda yes, no, on: yes if on else no, object, object, bool, shallow=True
    ),
    "fail": TemplateFunction(_fail, str),
    "kindOf": TemplateFunction(kind_of, object, shallow=True),
    "kindIs": TemplateFunction(
        lambda kind, value: kind_of(value) == kind, str, object, shallow=True
    ),
    "typeOf": TemplateFunction(type_name, object, shallow=True),
    "typeIs": TemplateFunction(
        lambda name, value: type_name(value) == name, str, object, shallow=True
    ),
    "toJson": TemplateFunction(to_json, object),
    "mustToJson": TemplateFunction(to_json, object),
    "toRawJson": _to_raw_json,
    "mustToRawJson": _to_raw_json,
    "toPrettyJson": _to_pretty_json,
    "mustToPrettyJson": _to_pretty_json,
    "fromJson": TemplateFunction(_from_json, str, metered=True),
    "mustFromJson": TemplateFunction(_must_from_json, str, metered=True),
}
