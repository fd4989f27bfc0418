"""Exponential back-off for a model whose workers keep crashing."""

from dataclasses import dataclass

# One more than a prompt that always crashes causes, so that it cannot shut a model down for all.
CRASHES_ALLOWED = 5
FIRST_PAUSE_SECONDS = 10
LONGEST_PAUSE_SECONDS = 300


@dataclass
class Backoff:
    crashes: int = 0  # since the model last finished a request
    last_cause: str = ""
    _until: float = 0

    def note_crash(self, cause: str, now: float) -> None:
        self.crashes += 1
        self.last_cause = cause
        if (excess := self.crashes - CRASHES_ALLOWED) >= 0:
            pause = FIRST_PAUSE_SECONDS * 2 ** min(excess, 16)
            self._until = now + min(pause, LONGEST_PAUSE_SECONDS)

    def note_success(self) -> None:
        self.crashes, self._until = 0, 0

    def seconds_left(self, now: float) -> float:
        return max(0, self._until - now)
