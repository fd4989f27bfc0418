"""Crash recovery: retries a request whose worker has died, alone if it may be the cause."""

from dataclasses import dataclass

from orchestrator.errors import ExitCause, PoisonRequest, WorkerDied
from orchestrator.notice import Notice, NoticeCode

CRASHES_BEFORE_ALONE = 2
STRIKES = 2  # one might be chance
# A kill says less about the request than a fault does, though it may have used the memory up.
STRIKE_FOR_A_KILL = 0.5
MOST_CRASHES = 12


@dataclass
class CrashRecovery:
    model: str
    crashes: int = 0
    num_tokens: int = 0  # generated so far
    _strikes: float = 0  # crashes in a row while it ran alone, with no token gained
    _num_tokens_at_crash: int = 0

    @property
    def alone(self) -> bool:
        return self.crashes >= CRASHES_BEFORE_ALONE

    @property
    def notices(self) -> list[Notice]:
        times = "once" if self.crashes == 1 else f"{self.crashes} times"
        message = f"The worker died {times} during this reply, which went on from where it was."
        return [Notice(NoticeCode.WORKER_RESTARTED, message)] if self.crashes else []

    def note(self, death: WorkerDied) -> None:
        """Raises if there is to be no further try."""
        stuck = self.alone and self.num_tokens == self._num_tokens_at_crash
        strike = STRIKE_FOR_A_KILL if death.cause is ExitCause.KILLED else 1
        self._strikes = self._strikes + strike if stuck else 0
        self._num_tokens_at_crash = self.num_tokens
        self.crashes += 1
        if self._strikes >= STRIKES or self.crashes == MOST_CRASHES:
            raise PoisonRequest(
                f"The worker of {self.model!r} died {self.crashes} times during this request, also "
                f"when it ran alone. {death.message}",
                keys=death.keys,
            )
