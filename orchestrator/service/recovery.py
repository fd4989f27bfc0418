"""Crash recovery: retries a request whose worker has died, alone if it may be the cause."""

from dataclasses import dataclass

from orchestrator.errors import ExitCause, PoisonRequest, WorkerDied
from orchestrator.notice import Notice, NoticeCode
from orchestrator.pool import clock

CRASHES_BEFORE_ALONE = 2
STRIKES = 2  # one might be chance
MOST_CRASHES = 12
# While others wait for the model, the suspects divide this time among them. The rest get as much.
TURN_SECONDS = 10


class TurnOver(Exception):
    """A reply makes way for others. It goes on from where it was, as after a death."""


@dataclass
class CrashRecovery:
    model: str
    crashes: int = 0
    num_tokens: int = 0  # generated so far
    _strikes: float = 0  # crashes in a row while it ran alone, with no token gained
    _num_tokens_at_crash: int = 0
    _was_killed: bool = False
    _is_on_probation: bool = False  # it runs alone, but only for one turn
    _generating_since: float | None = None  # in its present turn

    @property
    def alone(self) -> bool:
        return self._is_on_probation or self.crashes >= CRASHES_BEFORE_ALONE

    @property
    def notices(self) -> list[Notice]:
        times = "once" if self.crashes == 1 else f"{self.crashes} times"
        message = f"The worker died {times} during this reply, which went on from where it was."
        return [Notice(NoticeCode.WORKER_RESTARTED, message)] if self.crashes else []

    def note(
        self,
        death: WorkerDied,
        *,
        was_sent: bool = True,
        had_company: bool = True,
        may_isolate: bool = True,
    ) -> None:
        """Raises if there is to be no further try.

        A worker that died before the request `was_sent` to it is not held against the request.
        `had_company` says whether the worker had other requests.
        """
        is_kill = death.cause is ExitCause.KILLED
        is_suspect = was_sent and (self.alone or (self._was_killed and not had_company))
        self._was_killed |= is_kill and was_sent
        self._generating_since = None
        stuck = is_suspect and self.num_tokens == self._num_tokens_at_crash
        self._strikes = self._strikes + 1 if stuck else 0
        self._num_tokens_at_crash = self.num_tokens
        self.crashes += 1
        # The system kills for memory, and each try would put the whole machine through that again.
        if (is_kill and is_suspect) or self._strikes >= STRIKES or self.crashes == MOST_CRASHES:
            raise PoisonRequest(
                f"The worker of {self.model!r} died {self.crashes} times during this request, also "
                f"when it ran alone. {death.message}",
                keys=death.keys,
            )
        self._is_on_probation = is_kill and may_isolate and self.crashes < CRASHES_BEFORE_ALONE

    def check_turn(self, num_waiting: int, num_suspects: int) -> None:
        """After new tokens. Raises TurnOver if those who wait in the quarantine are to go first."""
        if self._generating_since is None:
            self._generating_since = clock.now()
        share = TURN_SECONDS / (num_suspects if self.alone else 1)
        if num_waiting and clock.now() - self._generating_since >= share:
            raise TurnOver

    def end_turn(self) -> None:
        self._is_on_probation, self._generating_since = False, None
