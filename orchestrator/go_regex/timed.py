"""Runs compiled patterns over a whole text. They backtrack, so they run against a time limit."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import regex

from orchestrator.go_regex.matching import delete_all, find_all, replaced
from orchestrator.notice import Notice, NoticeCode

TIME_LIMIT_S = 1.0
MAX_REPLACED_CHARS = 4_000_000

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
        kept = self._run(rule, partial(delete_all, rule.pattern, text))
        return text if kept is None else kept

    def find_all(self, rule: NamedPattern, text: str) -> list[regex.Match[str]]:
        return self._run(rule, partial(find_all, rule.pattern, text)) or []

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
        return "".join(replaced(text, matches, replacement))

    def extract(self, rules: Sequence[NamedPattern], text: str) -> str:
        """Each rule's first match, joined, or the text itself if that comes to nothing."""
        searches = (
            self._run(rule, partial(find_all, rule.pattern, text, limit=1)) for rule in rules
        )
        return "".join(found[0][0] for found in searches if found) or text

    def _run(self, rule: NamedPattern, operation: Callable[..., _T]) -> _T | None:
        # Each slow rule halves the next one's time: all end within twice the limit, and one
        # runaway does not starve the quick rules after it.
        allowed_s = max(TIME_LIMIT_S - self._spent_s / 2, 0.001)
        started = time.thread_time()
        try:
            return operation(timeout=allowed_s)
        except TimeoutError:
            message = (
                f"{rule.setting} was skipped: it ran for over {allowed_s:.2g} s on this reply. "
                "Simplify that regex in the model's YAML."
            )
            self._notices.append(Notice(NoticeCode.REGEX_TIMEOUT, message))
            return None
        finally:
            self._spent_s += time.thread_time() - started
