"""Sets of characters, as RE2's classes, negation and case folding define them."""

from __future__ import annotations

import sys
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain

import regex

_NUM_CODE_POINTS = sys.maxunicode + 1
_END_OF_CASED_SCRIPTS = 0x20000
_MAX_LISTED_RANGES = 16


@dataclass(frozen=True)
class CharSet:
    #: Sorted code points: the set starts at the first, stops before the second, and so on.
    edges: tuple[int, ...]
    #: The same set for the `regex` module (version 1), which is slow on long lists of ranges.
    source: str

    def __contains__(self, code: int) -> bool:
        return bisect_right(self.edges, code) % 2 == 1

    @property
    def spans(self) -> list[tuple[int, int]]:
        return list(zip(self.edges[::2], self.edges[1::2], strict=True))

    def negated(self) -> CharSet:
        edges = sorted(set(self.edges) ^ {0, _NUM_CODE_POINTS})
        return _from_edges(edges, f"[{ANY.source}--{self.source}]")

    def folded(self) -> CharSet:
        """With every other case of each member."""
        codes, cases = _case_table()
        cased: list[int] = []
        for start, stop in self.spans:
            cased += codes[bisect_left(codes, start) : bisect_left(codes, stop)]
        missing = set().union(*map(cases.__getitem__, cased)).difference(cased)
        added = [(code, code + 1) for code in missing]
        return union([self, _from_edges(_merge(added))]) if added else self


def between(first: int, last: int) -> CharSet:
    return _from_edges([first, last + 1])


def union(members: Iterable[CharSet]) -> CharSet:
    sets = [member for member in dict.fromkeys(members) if member.edges]
    edges = _merge(chain.from_iterable(member.spans for member in sets))
    return _from_edges(edges, f"[{''.join(member.source for member in sets)}]")


@lru_cache(maxsize=256)
def unicode_class(name: str) -> CharSet | None:
    """The general category or script of that name."""
    if name == "Any":
        return ANY
    if not regex.fullmatch(r"[A-Za-z_]+", name):
        return None
    for source in (rf"\p{{gc={name}}}", rf"\p{{script={name}}}"):
        try:
            runs = regex.compile(source + "+")
        except regex.error:
            continue
        return _from_edges(_merge(run.span() for run in runs.finditer(_all_characters())), source)
    return None


@cache
def _all_characters() -> str:
    codes = array("I", range(_NUM_CODE_POINTS))
    return codes.tobytes().decode(f"utf-32-{sys.byteorder[0]}e", "surrogatepass")


def _merge(spans: Iterable[tuple[int, int]]) -> list[int]:
    edges: list[int] = []
    for start, stop in sorted(spans):
        if edges and start <= edges[-1]:
            edges[-1] = max(edges[-1], stop)
        else:
            edges += [start, stop]
    return edges


def _from_edges(edges: list[int], shorthand: str = "") -> CharSet:
    if not edges:
        source = "(?!)"
    elif shorthand and len(edges) > 2 * _MAX_LISTED_RANGES:
        source = shorthand
    elif edges == [edges[0], edges[0] + 1]:
        source = _escape(edges[0])
    else:
        spans = zip(edges[::2], edges[1::2], strict=True)
        source = f"[{''.join(f'{_escape(start)}-{_escape(stop - 1)}' for start, stop in spans)}]"
    return CharSet(tuple(edges), source)


def _escape(code: int) -> str:
    return chr(code) if chr(code).isalnum() else f"\\U{code:08x}"


@cache
def _case_table() -> tuple[list[int], dict[int, list[int]]]:
    """The sorted characters that have another case, and all the cases of each."""
    by_fold: dict[str, list[int]] = {}
    for code in range(_END_OF_CASED_SCRIPTS):
        if (fold := chr(code).casefold()) != chr(code):
            by_fold.setdefault(fold, [ord(fold)] if len(fold) == 1 else []).append(code)
    cases = {code: codes for codes in by_fold.values() for code in codes}
    return sorted(cases), cases


def _ascii(*ranges: str) -> CharSet:
    return union(between(ord(ends[0]), ord(ends[-1])) for ends in ranges)


ANY = between(0, sys.maxunicode)
NEWLINE = _ascii("\n")
WORD = _ascii("0-9", "A-Z", "a-z", "_")
PERL_CLASSES = {"d": _ascii("0-9"), "s": _ascii("\t", "\n", "\f", "\r", " "), "w": WORD}
POSIX_CLASSES = {
    "alnum": _ascii("0-9", "A-Z", "a-z"),
    "alpha": _ascii("A-Z", "a-z"),
    "ascii": _ascii("\x00-\x7f"),
    "blank": _ascii("\t", " "),
    "cntrl": _ascii("\x00-\x1f", "\x7f"),
    "digit": _ascii("0-9"),
    "graph": _ascii("!-~"),
    "lower": _ascii("a-z"),
    "print": _ascii(" -~"),
    "punct": _ascii("!-/", ":-@", "[-`", "{-~"),
    "space": _ascii("\t-\r", " "),
    "upper": _ascii("A-Z"),
    "word": WORD,
    "xdigit": _ascii("0-9", "A-F", "a-f"),
}
