"""Compiles a regular expression written for Go (RE2), as those in model YAML are.

The pattern is parsed and written anew, so none of the `regex` module's own syntax shows through.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import cycle

import regex

from orchestrator.go_regex.charsets import WORD, CharSet
from orchestrator.go_regex.syntax import (
    MAX_SIZE,
    Anchor,
    BadPattern,
    Capture,
    Choice,
    Concat,
    Node,
    Repeat,
    parse,
)

__all__ = ["BadPattern", "compile_re2", "group_numbers"]

_W = WORD.source
_ANCHORS = {
    Anchor.TEXT_START: r"\A",
    Anchor.TEXT_END: r"\Z",
    Anchor.LINE_START: r"(?<![^\n])",
    Anchor.LINE_END: r"(?![^\n])",
    Anchor.WORD_EDGE: f"(?:(?<={_W})(?!{_W})|(?<!{_W})(?={_W}))",
    Anchor.NOT_WORD_EDGE: f"(?:(?<={_W})(?={_W})|(?<!{_W})(?!{_W}))",
}
# The `regex` module prepares a literal in cubic time, which no timeout interrupts. So something
# that always matches, and takes no text, follows every hundredth character.
_LITERAL_BREAKS = [""] * 99 + [r"(?:\A)?"]
# Go allows group names that the `regex` module does not, such as `1st` or one name twice. So each
# group's name is also written in a comment. Literal text is escaped, and cannot look like one.
_NAME_COMMENT = re.compile(r"\(\?#(\w*)\)")
_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")


@lru_cache(maxsize=256)
def compile_re2(pattern: str, max_size: int = MAX_SIZE) -> regex.Pattern[str]:
    """A pattern that finds what Go's would, or `BadPattern`. Groups keep their numbers.

    Unlike Go's it backtracks, so match with a `timeout`. For the same reason, a repeat whose body
    prefers to match nothing, such as `(a*|b)*`, can end at another place than in Go.
    """
    source = _translate(parse(pattern, max_size), cycle(_LITERAL_BREAKS), set())
    return regex.compile(source, regex.VERSION1)


def group_numbers(pattern: regex.Pattern[str]) -> dict[str, list[int]]:
    """The groups that each `$name` or `$1` can mean. The first of them that matched counts."""
    groups = {str(number): [number] for number in range(pattern.groups + 1)}
    for number, name in enumerate(_NAME_COMMENT.findall(pattern.pattern), start=1):
        if name and not _NUMBER.fullmatch(name):
            groups.setdefault(name, []).append(number)
    return groups


def _translate(node: Node, breaks: Iterator[str], names: set[str]) -> str:
    match node:
        case CharSet():
            return node.source + next(breaks)
        case Anchor():
            return _ANCHORS[node]
        case Concat(parts):
            return "".join(_translate(part, breaks, names) for part in parts)
        case Choice(parts):
            return f"(?:{'|'.join(_translate(part, breaks, names) for part in parts)})"
        case Capture(body, name):
            label = ""
            if name and name.isidentifier() and name not in names:
                label = f"?P<{name}>"
                names.add(name)
            return f"({label}(?#{name or ''}){_translate(body, breaks, names)})"
        case Repeat(body, least, most, lazy):
            counts = f"{{{least},{'' if most is None else most}}}"
            return f"(?:{_translate(body, breaks, names)}){counts}{'?' if lazy else ''}"
