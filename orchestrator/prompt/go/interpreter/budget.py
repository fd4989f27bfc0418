"""The limits on a template's work: a fixed amount, and more in proportion to its data."""

from collections.abc import Iterator
from datetime import datetime

from orchestrator.prompt.go.interpreter.errors import GoTemplateError, check_depth
from orchestrator.prompt.go.interpreter.values import Struct, Value

BASE_STEPS = 200_000
STEPS_PER_VALUE = 50
BASE_CHARS = 8_000_000
CHARS_PER_CHAR = 32
REGEX_SECONDS = 1.0


class RenderBudget:
    """Renderings that share a budget share its fixed amount, and see the same `now`."""

    def __init__(self, now: datetime | None = None) -> None:
        self.now = now or datetime.now().astimezone()
        self.regex_seconds_left = REGEX_SECONDS
        self._max_steps = BASE_STEPS
        self._max_chars = BASE_CHARS
        self._steps = 0
        self._chars = 0

    def allow_for(self, data: Value) -> None:
        for value in _walk(data):
            self._max_steps += STEPS_PER_VALUE
            if isinstance(value, str):
                self._max_chars += CHARS_PER_CHAR * len(value)

    def spend_steps(self, count: int = 1) -> None:
        if self._steps + count > self._max_steps:
            raise GoTemplateError(f"the template passed its limit of {self._max_steps:,} steps")
        self._steps += count

    def spend_chars(self, count: int) -> None:
        self.check_room(count)
        self._chars += count

    def check_room(self, num_chars: int) -> None:
        """For asking before a long string is built."""
        if self._chars + num_chars > self._max_chars:
            raise GoTemplateError(
                f"the template passed its limit of {self._max_chars:,} characters of text"
            )

    def spend_on_all_of(self, value: Value) -> None:
        """Pays for reading a value through. This is what stops one that contains itself."""
        for part in _walk(value):
            self.spend_steps()
            if isinstance(part, str):
                self.spend_chars(len(part))

    def spend_on_top_of(self, value: Value) -> None:
        if isinstance(value, str):
            self.spend_chars(len(value))
        elif isinstance(value, list | dict):
            self.spend_steps(len(value))


def _walk(root: Value) -> Iterator[Value]:
    pending = [(root, 0)]
    while pending:
        value, depth = pending.pop()
        yield value
        if isinstance(value, list):
            children = value
        elif isinstance(value, dict):
            children = [*value, *value.values()]
        elif isinstance(value, Struct):
            children = [*value.fields.values()]
        else:
            continue
        check_depth(depth, "a value is")
        pending += [(child, depth + 1) for child in children]
