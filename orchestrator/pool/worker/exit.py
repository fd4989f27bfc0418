"""How a worker ended."""

from dataclasses import dataclass

from orchestrator.errors import ExitCause, WorkerDied


@dataclass(frozen=True)
class WorkerExit:
    """Decisions go by `cause`. The message is for people."""

    cause: ExitCause
    message: str

    def __str__(self) -> str:
        return self.message

    def as_error(self) -> WorkerDied:
        # The usual killer is the system, when memory runs out.
        keys = ("context_size",) if self.cause is ExitCause.KILLED else ()
        return WorkerDied(self.message, cause=self.cause, keys=keys)
