"""Parses Go's regular expression syntax (RE2) into a tree with every flag already applied."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from orchestrator.go_regex import charsets
from orchestrator.go_regex.charsets import CharSet

MAX_REPEAT = 1000  # RE2's own limit, on one count and on the product of nested ones
MAX_SIZE = 5000
MAX_DEPTH = 50


class BadPattern(ValueError):
    """A regular expression that cannot be used. The message is the cause."""


class Anchor(Enum):
    TEXT_START = auto()
    TEXT_END = auto()
    LINE_START = auto()
    LINE_END = auto()
    WORD_EDGE = auto()
    NOT_WORD_EDGE = auto()


@dataclass(frozen=True)
class Concat:
    parts: tuple[Node, ...]


@dataclass(frozen=True)
class Choice:
    parts: tuple[Node, ...]


@dataclass(frozen=True)
class Repeat:
    body: Node
    least: int
    most: int | None
    lazy: bool

    @property
    def copies(self) -> int:
        """How often the body appears when the repeat is written out."""
        return max(1, self.least, self.most or 0)


@dataclass(frozen=True)
class Capture:
    body: Node
    name: str | None


Node: TypeAlias = CharSet | Anchor | Concat | Choice | Repeat | Capture

_COUNT = "(0|[1-9][0-9]*)"
_REPEAT = re.compile(rf"(?:([*+?])|\{{{_COUNT}(?:(,){_COUNT}?)?\}})(\?)?")
_REPEAT_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_FLAGS = re.compile(r"\(\?([imsU]*)(?:-([imsU]+))?([:)])")
_GROUP = re.compile(r"\((?:\?P?<([A-Za-z0-9_]+)>|(?!\?))")
_LOOKAROUND = re.compile(r"\(\?<?[=!]")
_QUOTED = re.compile(r"\\Q(.*?)(?:\\E|\Z)", re.DOTALL)
_ANCHOR = re.compile(r"\\([AzbB])")
_ANCHORS = {
    "A": Anchor.TEXT_START,
    "z": Anchor.TEXT_END,
    "b": Anchor.WORD_EDGE,
    "B": Anchor.NOT_WORD_EDGE,
}
_PERL_CLASS = re.compile(r"\\([dswDSW])")
_POSIX_CLASS = re.compile(r"\[:(\^?)([^:]*):\]")
_UNICODE_CLASS = re.compile(r"\\([pP])(?:\{(\^?)([^}]*)\}|(.))")
_RANGE_DASH = re.compile(r"-(?=[^\]])")
_OCTAL = re.compile(r"\\(0[0-7]{0,2}|[1-7][0-7]{1,2})")
_HEX = re.compile(r"\\x(?:\{([0-9A-Fa-f]+)\}|([0-9A-Fa-f]{2}))")
_CONTROLS = {"a": "\a", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}


def parse(pattern: str, max_size: int = MAX_SIZE) -> Node:
    """`max_size` bounds the pattern's length, both as it is and with its repeats written out."""
    if len(pattern) > max_size:
        raise BadPattern(f"it has {len(pattern)} characters, and the limit is {max_size}")
    tree = _RegexParser(pattern).parse()
    if (size := _size(tree)) > max_size:
        raise BadPattern(f"its repeats expand to {size} elements, and the limit is {max_size}")
    return tree


def _size(node: Node, copies: int = 1, depth: int = 0) -> int:
    """The number of elements once repeats are written out. Refuses repeats that blow up."""
    match node:
        case Concat(parts) | Choice(parts):
            return sum(_size(part, copies, depth) for part in parts) or copies
        case Capture(body):
            return _size(body, copies, depth)
        case Repeat(body):
            if copies * node.copies > MAX_REPEAT:
                raise BadPattern(
                    f"its nested repeat counts multiply to over {MAX_REPEAT}, the limit"
                )
            if depth == MAX_DEPTH:
                raise BadPattern(f"its repeats are nested over {MAX_DEPTH} deep")
            return _size(body, copies * node.copies, depth + 1)
        case _:
            return copies


class _RegexParser:
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.at = 0
        self.flags: frozenset[str] = frozenset()
        self.depth = 0

    def parse(self) -> Node:
        tree = self._choice()
        if self._peek():
            raise self._error("unexpected `)`", self.at)
        return tree

    def _choice(self) -> Node:
        options = [self._concat()]
        while self._skip("|"):
            options.append(self._concat())
        return options[0] if len(options) == 1 else Choice(tuple(options))

    def _concat(self) -> Node:
        parts: list[Node] = []
        while self._peek() not in ("", "|", ")"):
            if repeat := self._take(_REPEAT):
                if not parts:
                    raise self._error(f"nothing for `{repeat[0]}` to repeat", repeat.start())
                if again := self._take(_REPEAT):
                    raise self._error(f"double repeat `{repeat[0]}{again[0]}`", repeat.start())
                parts[-1] = self._repeat(parts[-1], repeat)
            elif quoted := self._take(_QUOTED):
                parts += [self._span(ord(char), ord(char)) for char in quoted[1]]
            elif atom := self._atom():
                parts.append(atom)
        return parts[0] if len(parts) == 1 else Concat(tuple(parts))

    def _repeat(self, body: Node, token: re.Match[str]) -> Repeat:
        symbol, low, comma, high, question = token.groups()
        if symbol:
            least, most = _REPEAT_COUNTS[symbol]
        elif any(count and (len(count) > 9 or int(count) > MAX_REPEAT) for count in (low, high)):
            raise self._error(f"repeat count over {MAX_REPEAT}", token.start())
        else:
            least = int(low)
            most = int(high) if high else None if comma else least
        if most is not None and most < least:
            raise self._error(f"backward repeat counts `{token[0]}`", token.start())
        return Repeat(body, least, most, lazy=bool(question) != ("U" in self.flags))

    def _atom(self) -> Node | None:
        """None for `(?flags)`, which matches nothing itself."""
        if self._peek() == "(":
            return self._group()
        if self._peek() == "[":
            return self._bracket_class()
        if self._skip("."):
            return charsets.ANY if "s" in self.flags else charsets.NEWLINE.negated()
        if self._skip("^"):
            return Anchor.LINE_START if "m" in self.flags else Anchor.TEXT_START
        if self._skip("$"):
            return Anchor.LINE_END if "m" in self.flags else Anchor.TEXT_END
        if anchor := self._take(_ANCHOR):
            return _ANCHORS[anchor[1]]
        if named := self._escaped_class():
            return named
        code = self._char()
        return self._span(code, code)

    def _group(self) -> Node | None:
        start, outer_flags = self.at, self.flags
        if flags := self._take(_FLAGS):
            self.flags = self.flags.union(flags[1]).difference(flags[2] or "")
            if flags[3] == ")":
                return None
            group = self._group_body(start)
        elif capture := self._take(_GROUP):
            group = Capture(self._group_body(start), capture[1])
        elif lookaround := self._take(_LOOKAROUND):
            raise self._error(f"RE2 has no lookaround, found `{lookaround[0]}`", start)
        else:
            raise self._error(f"unknown kind of group `{self.pattern[start : start + 4]}`", start)
        self.flags = outer_flags
        return group

    def _group_body(self, start: int) -> Node:
        if self.depth == MAX_DEPTH:
            raise self._error(f"groups nested over {MAX_DEPTH} deep", start)
        self.depth += 1
        body = self._choice()
        self.depth -= 1
        if not self._skip(")"):
            raise self._error("missing `)` for the group", start)
        return body

    def _bracket_class(self) -> CharSet:
        start = self.at
        self.at += 1
        negated = self._skip("^")
        members: list[CharSet] = []
        while not (members and self._skip("]")):  # a `]` that comes first is a member
            if not self._peek():
                raise self._error("missing `]` for the class", start)
            members.append(self._posix_class() or self._escaped_class() or self._range())
        chars = charsets.union(members)
        return chars.negated() if negated else chars

    def _range(self) -> CharSet:
        start = self.at
        first = self._char()
        last = self._char() if self._take(_RANGE_DASH) else first
        if last < first:
            raise self._error(f"backward range `{self.pattern[start : self.at]}`", start)
        return self._span(first, last)

    def _posix_class(self) -> CharSet | None:
        if token := self._take(_POSIX_CLASS):
            return self._named(charsets.POSIX_CLASSES.get(token[2]), bool(token[1]), token)
        return None

    def _escaped_class(self) -> CharSet | None:
        if token := self._take(_PERL_CLASS):
            return self._named(charsets.PERL_CLASSES[token[1].lower()], token[1].isupper(), token)
        if token := self._take(_UNICODE_CLASS):
            negated = (token[1] == "P") != bool(token[2])
            return self._named(charsets.unicode_class(token[3] or token[4] or ""), negated, token)
        return None

    def _named(self, chars: CharSet | None, negated: bool, token: re.Match[str]) -> CharSet:
        if chars is None:
            raise self._error(f"unknown class `{token[0]}`", token.start())
        chars = chars.folded() if "i" in self.flags else chars
        return chars.negated() if negated else chars

    def _span(self, first: int, last: int) -> CharSet:
        chars = charsets.between(first, last)
        return chars.folded() if "i" in self.flags else chars

    def _char(self) -> int:
        """One character, plain or escaped."""
        start = self.at
        if octal := self._take(_OCTAL):
            return int(octal[1], 8)
        if digits := self._take(_HEX):
            if (code := int(digits[1] or digits[2], 16)) > sys.maxunicode:
                raise self._error(f"`{digits[0]}` is beyond Unicode", start)
            return code
        escaped = self._skip("\\")
        char = self._peek()
        self.at += 1
        if not char:
            raise self._error("unfinished escape `\\`", start)
        if not escaped or (char.isascii() and not char.isalnum()):
            return ord(char)
        if char in _CONTROLS:
            return ord(_CONTROLS[char])
        if char.isdigit():
            raise self._error(f"RE2 has no backreferences, found `\\{char}`", start)
        raise self._error(f"bad escape `\\{char}`", start)

    def _peek(self) -> str:
        return self.pattern[self.at : self.at + 1]

    def _skip(self, char: str) -> bool:
        found = self._peek() == char
        self.at += found
        return found

    def _take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        if found := token.match(self.pattern, self.at):
            self.at = found.end()
        return found

    def _error(self, cause: str, at: int) -> BadPattern:
        return BadPattern(f"{cause} at character {at + 1}")
