"""Turns a pattern into a table that finds all its matches in one pass, with no backtracking.

A *thread* is a match in progress. Threads are kept in order of preference: the earliest start
first, then the order in which a backtracker would try them. One that reaches the pattern's end
drops all those after it, and the search for the next match begins at once, behind those that
remain. If one of them matches later, its match replaces what was found meanwhile. Of two threads
at one place in the pattern only the preferred one can matter, so the lists of threads are finite
in number, and each is a state of the table.

Every pattern has such a table. A pattern streams if its table is small enough to build.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from orchestrator.go_regex.charsets import NEWLINE, WORD, CharSet
from orchestrator.go_regex.syntax import Anchor, Capture, Choice, Concat, Node, Repeat

_MAX_WORK = 250_000  # about 0.1 s, once for each pattern
_MAX_THREADS = 256  # bounds the cost of a character


class Transition(NamedTuple):
    """The step for one character. Threads are named by their place in the list."""

    state: int
    #: The thread whose match ends just before the character.
    matched: int | None
    #: The thread that each new one continues. One past the last means that it starts here.
    parents: tuple[int, ...]


@dataclass(frozen=True)
class Automaton:
    """Starts in state 0, with no threads."""

    edges: list[int]
    #: The column of `steps` for the characters before each edge, and after the last.
    columns: list[int]
    steps: list[list[Transition]]
    #: For each state, the thread that matches if the text ends there.
    matched_at_end: list[int | None]

    def step(self, state: int, char: str) -> Transition:
        return self.steps[state][self.columns[bisect_right(self.edges, ord(char))]]


def build_automaton(tree: Node) -> Automaton | None:
    """None if the table would be large, as for `a.{30}b`, which must remember every recent `a`."""
    try:
        return _Builder(tree).build()
    except _TooLarge:
        return None


class _TooLarge(Exception):
    pass


class _Side(Enum):
    """The kind of character on one side of an anchor."""

    NOTHING = auto()
    NEWLINE = auto()
    WORD = auto()
    OTHER = auto()


def _holds(anchor: Anchor, before: _Side, after: _Side) -> bool:
    match anchor:
        case Anchor.TEXT_START:
            return before is _Side.NOTHING
        case Anchor.TEXT_END:
            return after is _Side.NOTHING
        case Anchor.LINE_START:
            return before in (_Side.NOTHING, _Side.NEWLINE)
        case Anchor.LINE_END:
            return after in (_Side.NOTHING, _Side.NEWLINE)
        case Anchor.WORD_EDGE:
            return (before is _Side.WORD) != (after is _Side.WORD)
        case Anchor.NOT_WORD_EDGE:
            return (before is _Side.WORD) == (after is _Side.WORD)


@dataclass(eq=False)
class _Place:
    """A point in the pattern: what must come next, if anything, and the ways on, best first."""

    test: CharSet | Anchor | None
    exits: list[_Place]


_State: TypeAlias = tuple[tuple[_Place, ...], _Side]
_Column: TypeAlias = tuple[frozenset[str], _Side]


class _Builder:
    def __init__(self, tree: Node) -> None:
        self.work = 0
        self.charsets: dict[str, CharSet] = {}
        self.has_anchors = False
        self.end = _Place(None, [])
        self.start = self._link(tree, self.end)

    def build(self) -> Automaton:
        edges, columns = self._alphabet()
        column_numbers = {column: number for number, column in enumerate(dict.fromkeys(columns))}
        sides = {side for _, side in columns}
        states: list[_State] = [((), _Side.NOTHING)]
        state_numbers = {states[0]: 0}
        shared: dict[Transition, Transition] = {}
        steps: list[list[Transition]] = []
        for state in states:  # grows as new states are met
            outlooks = {side: self._look_ahead(state, side) for side in sides}
            row = []
            for members, side in column_numbers:
                matched, readers = outlooks[side]
                parents: dict[_Place, int] = {}
                for source, onward, thread in readers:
                    if source in members:
                        parents.setdefault(onward, thread)
                self._spend(1 + len(parents) + len(readers) // 16)  # misses are cheap
                if len(parents) > _MAX_THREADS:
                    raise _TooLarge
                target = (tuple(parents), side)
                if target not in state_numbers:
                    state_numbers[target] = len(states)
                    states.append(target)
                step = Transition(state_numbers[target], matched, tuple(parents.values()))
                row.append(shared.setdefault(step, step))
            steps.append(row)
        at_end = [self._look_ahead(state, _Side.NOTHING)[0] for state in states]
        return Automaton(edges, [column_numbers[column] for column in columns], steps, at_end)

    def _link(self, node: Node, onward: _Place) -> _Place:
        """The place at which `node` starts, given the place that follows it."""
        self._spend(1)
        match node:
            case CharSet():
                self.charsets[node.source] = node
                return _Place(node, [onward])
            case Anchor():
                self.has_anchors = True
                return _Place(node, [onward])
            case Concat(parts):
                for part in reversed(parts):
                    onward = self._link(part, onward)
                return onward
            case Choice(parts):
                return _Place(None, [self._link(part, onward) for part in parts])
            case Capture(body):
                return self._link(body, onward)
            case Repeat():
                return self._link_repeat(node, onward)

    def _link_repeat(self, repeat: Repeat, onward: _Place) -> _Place:
        def ways(again: _Place) -> list[_Place]:
            return [onward, again] if repeat.lazy else [again, onward]

        if repeat.most is None:
            loop = _Place(None, [])
            start = self._link(repeat.body, loop)
            loop.exits = ways(start)
            if repeat.least == 0:
                return _Place(None, ways(start))
            num_required = repeat.least - 1
        else:
            start = onward
            for _ in range(repeat.most - repeat.least):
                start = _Place(None, ways(self._link(repeat.body, start)))
            num_required = repeat.least
        for _ in range(num_required):
            start = self._link(repeat.body, start)
        return start

    def _alphabet(self) -> tuple[list[int], list[_Column]]:
        """Cuts Unicode into runs of characters that the pattern cannot tell apart."""
        sets = self.charsets.values()
        edges = sorted({edge for chars in (*sets, WORD, NEWLINE) for edge in chars.edges})
        self._spend(len(edges) * len(sets))
        return edges, [
            (frozenset(chars.source for chars in sets if code in chars), self._side(code))
            for code in (0, *edges)
        ]

    def _side(self, code: int) -> _Side:
        if self.has_anchors and code in WORD:
            return _Side.WORD
        return _Side.NEWLINE if self.has_anchors and code in NEWLINE else _Side.OTHER

    def _look_ahead(
        self, state: _State, after: _Side
    ) -> tuple[int | None, list[tuple[str, _Place, int]]]:
        """The thread that matches here, and each way to read on: set, next place and thread."""
        threads, before = state
        readers: list[tuple[str, _Place, int]] = []

        def follow(places: Sequence[_Place], first_thread: int) -> int | None:
            seen: set[_Place] = set()
            for thread, origin in enumerate(places, first_thread):
                pending = [origin]
                while pending:
                    self._spend(1)
                    place = pending.pop()
                    if place is self.end:
                        return thread
                    if place in seen:
                        continue
                    seen.add(place)
                    if isinstance(place.test, CharSet):
                        readers.append((place.test.source, place.exits[0], thread))
                    elif place.test is None or _holds(place.test, before, after):
                        pending += reversed(place.exits)
            return None

        matched = follow(threads, 0)
        follow([self.start], len(threads))  # a match of the new thread is empty: nothing to report
        return matched, readers

    def _spend(self, work: int) -> None:
        self.work += work
        if self.work > _MAX_WORK:
            raise _TooLarge
