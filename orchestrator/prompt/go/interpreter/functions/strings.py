"""sprig's string functions. The text comes last, so that it can be piped in."""

import base64
import re
from collections.abc import Callable

from orchestrator.prompt.go.interpreter.budget import RenderBudget
from orchestrator.prompt.go.interpreter.functions.function import TemplateFunction
from orchestrator.prompt.go.interpreter.printing import quote, show
from orchestrator.prompt.go.interpreter.values import StringMap, Value, utf8

# Narrower than Python's own, which takes in U+001C to U+001F.
_WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_WORD_START = re.compile(rf"(?<![^\x00-/:-@\[-^`{{-\x7f{_WHITESPACE}])[^\W\d_]")


def to_strings(value: Value) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [show(item) for item in items if item is not None]


def _recase(text: str, convert: Callable[[str], str]) -> str:
    """Go maps one character to one, so ß stays ß."""
    return text.translate({ord(c): convert(c) for c in set(text) if len(convert(c)) == 1})


def _title(budget: RenderBudget, text: str) -> str:
    def capitalise(match: re.Match[str]) -> str:
        budget.spend_chars(16)  # a call per word is far slower than a copy
        return title if len(title := match[0].title()) == 1 else match[0]

    return _WORD_START.sub(capitalise, text)


def _cut(text: str, start: int, end: int | None) -> str:
    """sprig counts bytes. A character that is cut in two is left out."""
    return utf8(text)[start:end].decode(errors="ignore")


def _substr(start: int, end: int, text: str) -> str:
    size = len(utf8(text))
    if start >= 0 and not 0 <= end <= size:
        end = size
    if not max(start, 0) <= end <= size:
        raise ValueError(f"{start} to {end} is out of range for a length of {size}")
    return _cut(text, max(start, 0), end)


def _abbrev(width: int, text: str) -> str:
    return text if width < 4 or len(utf8(text)) <= width else _cut(text, 0, width - 3) + "..."


def _repeat(budget: RenderBudget, count: int, text: str) -> str:
    if count < 0:
        raise ValueError(f"the count {count} is negative")
    budget.check_room(count * len(text))
    return text * count


def _replace(budget: RenderBudget, old: str, new: str, text: str) -> str:
    budget.check_room(text.count(old) * len(new))
    return text.replace(old, new)


def _indent(budget: RenderBudget, width: int, text: str) -> str:
    margin = _repeat(budget, width, " ")
    return margin + _replace(budget, "\n", "\n" + margin, text)


def _join(budget: RenderBudget, separator: str, value: Value) -> str:
    items = to_strings(value)
    budget.check_room(len(items) * len(separator))
    return separator.join(items)


def _split(budget: RenderBudget, separator: str, text: str) -> list[str]:
    budget.spend_steps(text.count(separator))
    return text.split(separator) if separator else list(text)


def _split_to_map(budget: RenderBudget, separator: str, text: str) -> StringMap:
    parts = _split(budget, separator, text)
    return StringMap({f"_{index}": part for index, part in enumerate(parts)})


def _strip(cutset: str, text: str) -> str:
    return text.strip("".join(set(cutset)))  # strip scans the whole cutset for each character


def _each(wrap: Callable[[str], str]) -> TemplateFunction:
    return TemplateFunction(
        lambda *items: " ".join(map(wrap, to_strings(list(items)))), rest=object
    )


FUNCTIONS = {
    "trim": TemplateFunction(lambda text: text.strip(_WHITESPACE), str),
    "trimAll": TemplateFunction(_strip, str, str),
    "trimPrefix": TemplateFunction(lambda prefix, text: text.removeprefix(prefix), str, str),
    "trimSuffix": TemplateFunction(lambda suffix, text: text.removesuffix(suffix), str, str),
    "nospace": TemplateFunction(
        lambda text: text.translate(dict.fromkeys(map(ord, _WHITESPACE))), str
    ),
    "upper": TemplateFunction(lambda text: _recase(text, str.upper), str),
    "lower": TemplateFunction(lambda text: _recase(text, str.lower), str),
    "title": TemplateFunction(_title, str, metered=True),
    "contains": TemplateFunction(lambda part, text: part in text, str, str),
    "hasPrefix": TemplateFunction(lambda prefix, text: text.startswith(prefix), str, str),
    "hasSuffix": TemplateFunction(lambda suffix, text: text.endswith(suffix), str, str),
    "substr": TemplateFunction(_substr, int, int, str),
    "trunc": TemplateFunction(
        lambda n, text: _cut(text, n, None) if n < 0 else _cut(text, 0, n), int, str
    ),
    "abbrev": TemplateFunction(_abbrev, int, str),
    "repeat": TemplateFunction(_repeat, int, str, metered=True),
    "replace": TemplateFunction(_replace, str, str, str, metered=True),
    "indent": TemplateFunction(_indent, int, str, metered=True),
    "nindent": TemplateFunction(lambda *given: "\n" + _indent(*given), int, str, metered=True),
    "quote": _each(quote),
    "squote": _each(lambda text: f"'{text}'"),
    "cat": _each(str),
    "plural": TemplateFunction(lambda one, many, count: one if count == 1 else many, str, str, int),
    "join": TemplateFunction(_join, str, object, metered=True),
    "splitList": TemplateFunction(_split, str, str, metered=True),
    "split": TemplateFunction(_split_to_map, str, str, metered=True),
    "sortAlpha": TemplateFunction(lambda value: sorted(to_strings(value)), object),
    "toString": TemplateFunction(show, object),
    "toStrings": TemplateFunction(to_strings, object),
    "b64enc": TemplateFunction(lambda text: base64.b64encode(utf8(text)).decode(), str),
    "b64dec": TemplateFunction(lambda text: base64.b64decode(text).decode(errors="replace"), str),
}
