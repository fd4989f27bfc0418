"""Ends a suggestion for an editor at a line that leaves the block, or that comes too late."""

import time
from collections.abc import Callable

from orchestrator.request import LineLimits


class LineFilter:
    """Passes whole lines. It holds a line's indentation until that is known to be deep enough."""

    def __init__(self, limits: LineLimits, clock: Callable[[], float] = time.monotonic) -> None:
        self.is_over = False
        self._limits = limits
        self._clock = clock
        self._started: float | None = None
        self._indent: str | None = None  # None outside the indentation, and on the first line

    def feed(self, text: str) -> str:
        if not (self._limits.min_indent or self._limits.max_seconds):
            return text
        if self._started is None:
            self._started = self._clock()
        is_late = 0 < self._limits.max_seconds < self._clock() - self._started
        return "".join(self._passed(char, is_late) for char in text if not self.is_over)

    def finish(self) -> str:
        held, self._indent = self._indent, None
        return held or ""

    def _passed(self, char: str, is_late: bool) -> str:
        if self._indent is not None and len(self._indent) < self._limits.min_indent:
            if char in " \t":
                self._indent += char
            else:
                self.is_over, self._indent = True, None
            return ""
        passed = self.finish() + char
        if char == "\n":
            self.is_over, self._indent = is_late, ""
        return passed
