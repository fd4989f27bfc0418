"""Runs compiled patterns over a whole text. They backtrack, so they run against a time limit."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import regex

from orchestrator.notice import Notice, NoticeCode

TIME_LIMIT_S = 1.0
MAX_REPLACED_CHARS = 4_000_000

_REFERENCE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)\})", re.ASCII)

_T = TypeVar("_T")


@dataclass(frozen=True)
class NamedPattern:
    """A compiled regex, and the setting that it came from, such as `cutstrings[0]`."""

    setting: str
    pattern: regex.Pattern[str]


class TimedMatcher:
    """Runs one reply's rules. A rule that runs out of time changes nothing and leaves a notice."""

    def __init__(self, notices: list[Notice]) -> None:
        self._notices = notices
        self._spent_s = 0.0

    def cut(self, rule: NamedPattern, text: str) -> str:
        kept = self._run(rule, partial(_atomic(rule).sub, "", text))
        return text if kept is None else kept

    def find_all(self, rule: NamedPattern, text: str) -> list[regex.Match[str]]:
        found: list[regex.Match[str]] = []

        def note(match: regex.Match[str]) -> str:
            if not found or match.end() != found[-1].end():  # Go skips an empty one there
                found.append(match)
            return ""

        # Unlike `finditer`, `sub` has one time limit for all matches.
        return [] if self._run(rule, partial(_atomic(rule).sub, note, text)) is None else found

    def replace(self, rule: NamedPattern, text: str, replacement: str) -> str:
        """In `replacement`, `$1` and `${name}` are groups and `$$` is a dollar, as in Go."""
        matches = self.find_all(rule, text)
        longest = len(matches) * len(replacement) + replacement.count("$") * len(text)
        if matches and longest > MAX_REPLACED_CHARS:
            message = (
                f"{rule.setting} was skipped: it could add over {MAX_REPLACED_CHARS:,} characters "
                "to this reply. Shorten its value in the model's YAML."
            )
            self._notices.append(Notice(NoticeCode.REGEX_TOO_LARGE, message))
            return text
        parts, position = [], 0
        for match in matches:
            expanded = _REFERENCE.sub(partial(_group, match), replacement)
            parts += [text[position : match.start()], expanded]
            position = match.end()
        return "".join(parts) + text[position:]

    def extract(self, rules: Sequence[NamedPattern], text: str) -> str:
        """Each rule's first match, joined, or the text itself if that comes to nothing."""
        matches = [self._run(rule, partial(rule.pattern.search, text)) for rule in rules]
        return "".join(match[0] for match in matches if match) or text

    def _run(self, rule: NamedPattern, operation: Callable[..., _T]) -> _T | None:
        # Each slow rule halves the next one's time: all end within twice the limit, and one
        # runaway does not starve the sound rules after it.
        allowed_s = max(TIME_LIMIT_S - self._spent_s / 2, 0.001)
        started = time.thread_time()
        try:
            return operation(timeout=allowed_s, concurrent=True)
        except TimeoutError:
            message = (
                f"{rule.setting} was skipped: it ran for over {allowed_s:.2g} s on this reply. "
                "Simplify that regex in the model's YAML."
            )
            self._notices.append(Notice(NoticeCode.REGEX_TIMEOUT, message))
            return None
        finally:
            self._spent_s += time.thread_time() - started


def _atomic(rule: NamedPattern) -> regex.Pattern[str]:
    """After an empty match Go moves on, where `sub` would try for a longer one in that place."""
    return regex.compile(f"(?>{rule.pattern.pattern})", rule.pattern.flags)


def _group(match: regex.Match[str], reference: re.Match[str]) -> str:
    if not (name := reference[1] or reference[2]):
        return "$"
    try:
        return match[int(name) if name.isdigit() and len(name) < 9 else name] or ""
    except IndexError:
        return ""
