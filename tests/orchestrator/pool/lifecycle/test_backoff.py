import pytest

from orchestrator.errors import BackingOff, ExitCause
from orchestrator.pool.lifecycle.backoff import CRASHES_ALLOWED, Backoff
from tests.support.fake_pool import edited, fake_machine, model
from tests.support.virtual_time import elapse, in_virtual_time

A = model("a")


async def crash(machine, times=1):
    for _ in range(times):
        (await machine.use(A)).die()
        await elapse()


def pause_of(machine, model=A):
    try:
        with machine.pool.admit(model):
            return 0
    except BackingOff as refusal:
        return refusal.retry_after


def test_the_pause_doubles_up_to_five_minutes_and_one_answer_ends_it():
    backoff, pauses = Backoff(), []
    for _ in range(11):
        backoff.note_crash("died", now=0)
        pauses.append(backoff.seconds_left(now=0))
    backoff.note_success()

    assert pauses == [0, 0, 0, 0, 10, 20, 40, 80, 160, 300, 300]
    assert backoff.seconds_left(now=0) == 0


@in_virtual_time
async def test_each_crash_after_a_pause_doubles_the_next():
    async with fake_machine() as machine:
        await crash(machine, CRASHES_ALLOWED - 1)
        assert pause_of(machine) == 0

        for pause in (10, 20, 40):
            await crash(machine)
            assert pause_of(machine) == pause
            await elapse(pause - 1)
            assert pause_of(machine) == 1
            await elapse(1)


@in_virtual_time
async def test_an_answer_between_crashes_starts_the_count_again():
    async with fake_machine() as machine:
        await crash(machine, CRASHES_ALLOWED - 1)
        machine.pool.note_answered(A)
        await crash(machine, CRASHES_ALLOWED - 1)

        assert pause_of(machine) == 0


@in_virtual_time
async def test_an_edit_during_a_pause_ends_it():
    async with fake_machine() as machine:
        await crash(machine, CRASHES_ALLOWED)
        with pytest.raises(BackingOff, match=r"5 times in a row.*It crashed"):
            await machine.use(A)

        assert await machine.use(edited(A, threads=3))


@pytest.mark.parametrize(("is_busy", "pause"), [(True, 0), (False, 10)])
@in_virtual_time
async def test_a_kill_counts_against_the_model_only_if_it_had_no_request(is_busy, pause):
    async with fake_machine() as machine:
        for _ in range(CRASHES_ALLOWED):
            request = await machine.running(A)
            if not is_busy:
                await request.finish()
            request.worker.die(ExitCause.KILLED)
            await request.finish()

        assert (pause_of(machine), machine.pool.counts()[0].crashes) == (pause, CRASHES_ALLOWED)
