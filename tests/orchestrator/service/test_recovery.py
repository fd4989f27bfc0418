import pytest

from orchestrator.errors import ExitCause, PoisonRequest, WorkerDied
from orchestrator.service.recovery import CrashRecovery


@pytest.mark.parametrize(
    ("cause", "tokens_per_try", "deaths"),
    [(ExitCause.CRASHED, 0, 4), (ExitCause.KILLED, 0, 6), (ExitCause.CRASHED, 1, 12)],
)
def test_a_request_is_blamed_later_for_kills_and_while_it_advances(cause, tokens_per_try, deaths):
    recovery = CrashRecovery("m")

    def die():
        recovery.num_tokens += tokens_per_try
        recovery.note(WorkerDied("Any words.", cause=cause))

    for _ in range(deaths - 1):
        die()

    with pytest.raises(PoisonRequest, match=f"died {deaths} times"):
        die()
