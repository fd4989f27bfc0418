import pytest

from orchestrator.errors import ExitCause, PoisonRequest, WorkerDied
from orchestrator.service.recovery import TURN_SECONDS, CrashRecovery, TurnOver
from tests.support.virtual_time import elapse, in_virtual_time

KILL = WorkerDied("Any words.", cause=ExitCause.KILLED)


@pytest.mark.parametrize(
    ("cause", "tokens_per_try", "deaths"),
    [
        (ExitCause.KILLED, 0, 2),
        (ExitCause.KILLED, 1, 2),
        (ExitCause.CRASHED, 0, 4),
        (ExitCause.CRASHED, 1, 12),
    ],
)
def test_a_request_is_blamed_soonest_for_kills(cause, tokens_per_try, deaths):
    recovery = CrashRecovery("m")

    def die():
        recovery.num_tokens += tokens_per_try
        recovery.note(WorkerDied("Any words.", cause=cause))

    for _ in range(deaths - 1):
        die()

    with pytest.raises(PoisonRequest, match=f"died {deaths} times"):
        die()


@pytest.mark.parametrize(
    ("first", "second"), [({"may_isolate": False}, {}), ({}, {"was_sent": False})]
)
def test_a_request_is_blamed_only_for_a_kill_that_it_met_alone(first, second):
    recovery = CrashRecovery("m")
    recovery.note(KILL, **first)
    recovery.note(KILL, **second)

    with pytest.raises(PoisonRequest, match="died 3 times"):
        recovery.note(KILL)


@in_virtual_time
async def test_a_suspect_that_generates_for_its_share_of_the_probation_makes_way():
    recovery = CrashRecovery("m")
    recovery.note(KILL)
    await elapse(100)  # reading its prompt does not count
    recovery.check_turn(num_waiting=1, num_suspects=2)
    await elapse(TURN_SECONDS * 0.6)
    recovery.check_turn(num_waiting=0, num_suspects=2)
    recovery.check_turn(num_waiting=1, num_suspects=1)
    assert recovery.alone

    with pytest.raises(TurnOver):
        recovery.check_turn(num_waiting=1, num_suspects=2)

    recovery.end_turn()
    assert not recovery.alone


@pytest.mark.parametrize(("had_company", "deaths"), [(False, 2), (True, 3)])
def test_a_suspect_that_made_way_fails_at_a_kill_that_none_shared(had_company, deaths):
    recovery = CrashRecovery("m")
    recovery.note(KILL, had_company=had_company)
    recovery.end_turn()
    for _ in range(deaths - 2):
        recovery.note(KILL, had_company=had_company)

    with pytest.raises(PoisonRequest, match=f"died {deaths} times"):
        recovery.note(KILL, had_company=False)


@pytest.mark.parametrize("num_crashes", [0, 2])
@in_virtual_time
async def test_suspects_and_the_others_take_turns_for_as_long_as_they_last(num_crashes):
    recovery = CrashRecovery("m")
    for _ in range(num_crashes):
        recovery.note(WorkerDied("Any words.", cause=ExitCause.CRASHED))

    for _ in range(3):
        recovery.check_turn(num_waiting=1, num_suspects=1)
        await elapse(TURN_SECONDS * 1.1)
        with pytest.raises(TurnOver):
            recovery.check_turn(num_waiting=1, num_suspects=1)
        recovery.end_turn()
        assert recovery.alone == bool(num_crashes)
