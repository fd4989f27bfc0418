"""The watchdog, at its default limit of 20 seconds."""

import pytest

from orchestrator.errors import LoadFailed
from tests.support.fake_pool import fake_machine, model
from tests.support.virtual_time import elapse, in_virtual_time

A = model("a")


@pytest.mark.parametrize("fault", ["is_stuck", "is_mute"])
@pytest.mark.parametrize("client_gives_up", [False, True])
@in_virtual_time
async def test_a_hang_ends_the_worker_after_20_to_30_seconds(fault, client_gives_up):
    async with fake_machine() as machine:
        request = await machine.running(A)
        setattr(request.worker, fault, True)
        await elapse(5)
        if client_gives_up:
            request.task.cancel()

        await elapse(14)
        assert machine.loaded == ["a"]
        await elapse(11)
        assert "no progress for 20 seconds" in request.worker.ended.result().message


@in_virtual_time
async def test_a_slow_load_and_a_long_request_are_no_hangs():
    async with fake_machine() as machine:
        machine.launcher.load_seconds = 100
        await machine.running(A)
        await elapse(500)

        assert (len(machine.workers), machine.loaded) == (1, ["a"])


@in_virtual_time
async def test_a_worker_that_has_no_work_is_left_alone():
    async with fake_machine() as machine:
        worker = await machine.use(A)
        worker.is_idle = worker.is_stuck = True
        await elapse(500)

        assert machine.loaded == ["a"]


@in_virtual_time
async def test_a_hang_during_a_load_fails_the_request():
    async with fake_machine() as machine:
        machine.launcher.load_seconds = 1000
        request = await machine.request(A)
        machine.workers[0].is_stuck = True

        with pytest.raises(LoadFailed, match="no progress"):
            await request.task


@in_virtual_time
async def test_waiting_for_memory_is_no_hang():
    async with fake_machine(gb=1) as machine:
        busy = await machine.running(model("busy"))
        waiting = await machine.request(A)
        machine.workers[-1].is_stuck = True
        await elapse(100)

        await busy.finish()
        await waiting.finish()

        assert machine.loaded == ["a"]
