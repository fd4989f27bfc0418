"""Compiles a regular expression written for Go (RE2), as those in model YAML are.

The pattern is parsed and written anew, so none of the `regex` module's own syntax shows through.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import cycle

import regex

from orchestrator.go_regex.charsets import WORD, CharSet
from orchestrator.go_regex.syntax import (
    Anchor,
    BadPattern,
    Capture,
    Choice,
    Concat,
    Node,
    Repeat,
    parse,
)

__all__ = ["BadPattern", "compile_re2"]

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


@lru_cache(maxsize=256)
def compile_re2(pattern: str) -> regex.Pattern[str]:
    """A pattern that finds what Go's would, or `BadPattern`. Groups keep their numbers.

    Unlike Go's it backtracks, so match with a `timeout`. For the same reason, a repeat whose body
    prefers to match nothing, such as `(a*|b)*`, can end at another place than in Go.
    """
    return regex.compile(_spell(parse(pattern), cycle(_LITERAL_BREAKS)), regex.VERSION1)


def _spell(node: Node, breaks: Iterator[str]) -> str:
    match node:
        case CharSet():
            return node.source + next(breaks)
        case Anchor():
            return _ANCHORS[node]
        case Concat(parts):
            return "".join(_spell(part, breaks) for part in parts)
        case Choice(parts):
            return f"(?:{'|'.join(_spell(part, breaks) for part in parts)})"
        case Capture(body, name):
            label = f"?P<{name}>" if name and name.isidentifier() else ""
            return f"({label}{_spell(body, breaks)})"
        case Repeat(body, least, most, lazy):
            counts = f"{{{least},{'' if most is None else most}}}"
            return f"(?:{_spell(body, breaks)}){counts}{'?' if lazy else ''}"
