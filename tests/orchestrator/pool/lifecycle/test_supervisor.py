"""A replica from its first request to its exit, and the races on the way."""

import asyncio

import pytest

from orchestrator.errors import LoadFailed, QueueFull, ShuttingDown, WorkerDied
from tests.support.fake_pool import LOAD_SECONDS, STOP_SECONDS, edited, fake_machine, model
from tests.support.virtual_time import elapse, in_virtual_time

A = model("a")


@in_virtual_time
async def test_requests_during_a_load_share_it():
    async with fake_machine() as machine:
        first = await machine.request(A)
        await elapse(LOAD_SECONDS / 2)
        second = await machine.request(A)
        await elapse(LOAD_SECONDS / 2)

        assert machine.workers == [first.worker] == [second.worker]


@in_virtual_time
async def test_a_request_that_gives_up_during_a_load_does_not_stop_it():
    async with fake_machine() as machine:
        (await machine.request(A)).task.cancel()
        await elapse(LOAD_SECONDS)

        assert machine.loaded == ["a"]
        assert [(one.queued, one.loads) for one in machine.pool.counts()] == [(0, 1)]


@in_virtual_time
async def test_a_lease_during_a_stop_gets_a_new_worker_once_the_memory_is_free():
    async with fake_machine(gb=1) as machine:
        old = await machine.use(A)
        unloading = asyncio.create_task(machine.pool.unload("a"))
        await elapse(STOP_SECONDS / 2)

        request = await machine.request(A)

        assert [one.state for one in await machine.pool.statuses()] == ["stopping", "waiting"]
        await request.finish()
        assert (await unloading, old.ended.done(), machine.loaded) == (True, True, ["a"])
        assert request.worker is not old


@in_virtual_time
async def test_an_unload_during_a_load_lets_the_waiting_request_finish():
    async with fake_machine() as machine:
        request = await machine.request(A)
        unloading = asyncio.create_task(machine.pool.unload("a"))
        await elapse(100)
        assert (unloading.done(), machine.loaded) == (False, ["a"])

        await request.finish()

        assert (await unloading, machine.loaded) == (True, [])


@pytest.mark.parametrize("state", ["waiting", "loading", "ready", "stopping"])
@in_virtual_time
async def test_a_forced_unload_waits_for_nothing_but_the_exit(state):
    async with fake_machine(gb=1) as machine:
        if state == "waiting":
            await machine.running(model("busy"))
        request = await (machine.request if state in ("waiting", "loading") else machine.running)(A)
        if state == "stopping":
            machine.pool.follow(lambda _: edited(A, threads=3))
            await request.finish()
        assert (await machine.pool.statuses())[-1].state == state

        assert await asyncio.wait_for(machine.pool.unload("a", force=True), 2 * STOP_SECONDS)

        assert machine.workers[-1].ended.done()
        assert machine.pool.counts()[-1].crashes == 0
        request.task.cancel()


@in_virtual_time
async def test_a_death_during_the_first_load_fails_every_waiter_and_frees_the_memory():
    async with fake_machine(gb=1) as machine:
        requests = [await machine.request(A) for _ in range(2)]

        machine.workers[0].die()

        for request in requests:
            with pytest.raises(LoadFailed, match="It crashed"):
                await request.task
        await machine.use(model("b"))
        assert [worker.name for worker in machine.workers] == ["a", "b"]


@pytest.mark.parametrize(("deaths", "loaded"), [(3, ["a"]), (4, [])])
@in_virtual_time
async def test_a_death_during_a_load_that_has_worked_before_is_retried(deaths, loaded):
    async with fake_machine() as machine:
        await machine.use(A)
        await machine.pool.unload("a")
        request = await machine.request(A)

        for _ in range(deaths):
            machine.workers[-1].die()
            await elapse()
        await elapse(LOAD_SECONDS)

        assert machine.loaded == loaded
        assert request.worker if loaded else isinstance(request.task.exception(), LoadFailed)


@in_virtual_time
async def test_a_lease_in_the_instant_of_a_death_does_not_get_the_dead_worker():
    async with fake_machine() as machine:
        dead = await machine.use(A)

        dead.die()
        async with machine.pool.lease(A) as worker:
            assert worker is not dead

        assert [(one.loads, one.crashes) for one in machine.pool.counts()] == [(2, 1)]


@in_virtual_time
async def test_an_edit_during_a_request_gives_only_later_ones_a_new_worker():
    async with fake_machine() as machine:
        old = await machine.running(A)

        new = await machine.running(edited(A, threads=3))

        assert (machine.loaded, new.worker is old.worker) == (["a", "a"], False)
        await old.finish()
        await elapse(STOP_SECONDS)
        assert (old.worker.ended.done(), new.worker.ended.done()) == (True, False)


@in_virtual_time
async def test_the_idle_time_out_counts_from_the_end_of_the_last_request():
    async with fake_machine(idle_seconds=60) as machine:
        await machine.use(A)
        await elapse(59)
        request = await machine.running(A)
        await elapse(500)
        await request.finish()

        await elapse(59.5)
        assert (len(machine.workers), machine.loaded) == (1, ["a"])
        await elapse(0.5 + STOP_SECONDS)
        assert machine.loaded == []


@in_virtual_time
async def test_a_pinned_model_is_never_idle_until_it_is_unpinned():
    async with fake_machine(idle_seconds=60) as machine:
        await machine.use(edited(A, pinned=True))
        await elapse(500)
        assert machine.loaded == ["a"]

        machine.pool.follow(lambda _: A)

        await elapse(2 * STOP_SECONDS)
        assert machine.loaded == []


@in_virtual_time
async def test_requests_that_wait_for_a_load_fill_the_queue_and_leave_it():
    async with fake_machine(max_queue=2) as machine:
        first, _ = [await machine.request(A) for _ in range(2)]
        with pytest.raises(QueueFull):
            await machine.use(A)

        await first.finish()

        assert await machine.use(A)


@pytest.mark.parametrize("seconds", [0, LOAD_SECONDS / 2], ids=["as it starts", "during a load"])
@in_virtual_time
async def test_closing_the_pool_wakes_a_request_that_waits_for_a_load(seconds):
    async def close():
        if seconds:
            await elapse(seconds)
        await machine.pool.close()

    async with fake_machine() as machine:
        closing = asyncio.create_task(close())  # it runs before the supervisor's first step

        with pytest.raises(WorkerDied):  # the service then asks for another
            async with machine.pool.lease(A):
                pass

        with pytest.raises(ShuttingDown):
            await machine.use(A)
        await closing
        assert all(worker.ended.done() for worker in machine.workers)
