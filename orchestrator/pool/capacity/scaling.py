"""The autoscaler, which decides how many replicas a model in use should have."""

import math
from dataclasses import dataclass

from orchestrator.config.schema.replicas import ReplicasConfig

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 5, 120  # after a start has failed


@dataclass
class Autoscaler:
    _surplus_since: float | None = None
    _paused_until: float = 0
    _pause: float = FIRST_PAUSE_SECONDS

    def change(self, replicas: ReplicasConfig, num_queued: int, num_open: int, now: float) -> int:
        """How many to start, or to stop if it is negative."""
        wanted = max(replicas.min, min(replicas.most, math.ceil(num_queued / replicas.queue)))
        if wanted >= num_open:
            self._surplus_since = None
            return wanted - num_open if now >= self._paused_until else 0
        if num_open > replicas.most:  # the YAML was edited
            return replicas.most - num_open
        if self._surplus_since is None:
            self._surplus_since = now
        if now - self._surplus_since < replicas.cooldown:
            return 0
        self._surplus_since = None
        return wanted - num_open

    def note_failure(self, now: float) -> None:
        self._paused_until = now + self._pause
        self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)

    def note_success(self) -> None:
        self._pause = FIRST_PAUSE_SECONDS
