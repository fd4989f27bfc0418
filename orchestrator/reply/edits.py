"""A model's `cutstrings`, `extract_regex`, `trimspace` and `trimsuffix`, applied in that order."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Protocol

from orchestrator.go_regex.automaton import Automaton, build_automaton
from orchestrator.go_regex.compiler import compile_re2
from orchestrator.go_regex.syntax import BadPattern, parse
from orchestrator.go_regex.timed import NamedPattern, TimedMatcher
from orchestrator.notice import Notice
from orchestrator.reply.buffered import BufferedFilter
from orchestrator.reply.cuts import CutFilter
from orchestrator.reply.trims import PrefixFilter, SpaceFilter, SuffixFilter


class TextFilter(Protocol):
    def feed(self, text: str) -> str: ...

    def finish(self) -> str: ...


@dataclass(frozen=True)
class Edits:
    """The settings. Their regexes are compiled on first use and shared by equal `Edits`."""

    #: Regexes, each in turn: delete every match.
    cutstrings: tuple[str, ...] = ()
    #: Regexes: keep only the first match of each, unless that leaves nothing.
    extract_regex: tuple[str, ...] = ()
    #: Literals, each in turn: remove it from the start, then strip whitespace from both ends.
    trimspace: tuple[str, ...] = ()
    #: Literals, each in turn: remove it from the end, then strip whitespace from both ends.
    trimsuffix: tuple[str, ...] = ()

    @property
    def problems(self) -> tuple[tuple[str, int, str], ...]:
        """The key, index and cause of each bad regex. Those are skipped."""
        return self._regexes.problems

    @property
    def buffers(self) -> bool:
        """Whether all text waits for `finish()`, which may then be slow: call it in a thread."""
        regexes = self._regexes
        return bool(regexes.extracts) or any(isinstance(cut, NamedPattern) for cut in regexes.cuts)

    def start(self) -> Editor:
        """An editor for one reply."""
        regexes = self._regexes
        notices: list[Notice] = []
        matcher = TimedMatcher(notices)
        filters: list[TextFilter] = [
            BufferedFilter(partial(matcher.cut, cut))
            if isinstance(cut, NamedPattern)
            else CutFilter(cut)
            for cut in regexes.cuts
        ]
        if regexes.extracts:
            filters.append(BufferedFilter(partial(matcher.extract, regexes.extracts)))
        for prefix in self.trimspace:
            filters += [PrefixFilter(prefix), SpaceFilter()]
        for suffix in self.trimsuffix:
            filters += [SuffixFilter(suffix), SpaceFilter()]
        return Editor(filters, notices)

    @property
    def _regexes(self) -> _Regexes:
        return _compile(self.cutstrings, self.extract_regex)


class Editor:
    """Passes one reply through its filters. `notices` is complete after `finish()`."""

    def __init__(self, filters: list[TextFilter], notices: list[Notice]) -> None:
        self._filters = filters
        self.notices = notices

    def feed(self, text: str) -> str:
        for stage in self._filters:
            if not text:
                break
            text = stage.feed(text)
        return text

    def finish(self) -> str:
        text = ""
        for stage in self._filters:
            text = stage.feed(text) + stage.finish()
        return text


@dataclass(frozen=True)
class _Regexes:
    cuts: tuple[Automaton | NamedPattern, ...]
    extracts: tuple[NamedPattern, ...]
    problems: tuple[tuple[str, int, str], ...]


@lru_cache(maxsize=256)
def _compile(cutstrings: tuple[str, ...], extract_regex: tuple[str, ...]) -> _Regexes:
    cuts: list[Automaton | NamedPattern] = []
    extracts: list[NamedPattern] = []
    problems: list[tuple[str, int, str]] = []
    for index, pattern in enumerate(cutstrings):
        try:
            automaton = build_automaton(parse(pattern))
            cuts.append(automaton or NamedPattern(f"cutstrings[{index}]", compile_re2(pattern)))
        except BadPattern as error:
            problems.append(("cutstrings", index, str(error)))
    for index, pattern in enumerate(extract_regex):
        try:
            extracts.append(NamedPattern(f"extract_regex[{index}]", compile_re2(pattern)))
        except BadPattern as error:
            problems.append(("extract_regex", index, str(error)))
    return _Regexes(tuple(cuts), tuple(extracts), tuple(problems))
