"""Models that compete for memory, and the races between them."""

import asyncio
import random
from contextlib import suppress

import pytest

from orchestrator.errors import NoCapacity
from tests.support.fake_pool import GB, LOAD_SECONDS, STOP_SECONDS, edited, fake_machine, model
from tests.support.virtual_time import elapse, in_virtual_time

A, B, C = map(model, "abc")
SWAP_SECONDS = STOP_SECONDS + LOAD_SECONDS


@pytest.mark.parametrize("limit", [{"gb": 2}, {"max_models": 2}], ids=str)
@in_virtual_time
async def test_the_least_recently_used_has_exited_before_the_newcomer_loads(limit):
    async with fake_machine(**limit) as machine:
        for one in (A, B, A):
            await machine.use(one)

        await machine.request(C)

        states = [(one.name, one.state) for one in await machine.pool.statuses()]
        assert states == [("a", "ready"), ("b", "stopping"), ("c", "waiting")]
        await elapse(SWAP_SECONDS)
        assert machine.loaded == ["a", "c"]


@in_virtual_time
async def test_two_newcomers_for_one_victim_take_its_place_in_turn():
    async with fake_machine(gb=1) as machine:
        await machine.use(A)
        first, second = await machine.request(B), await machine.request(C)

        await elapse(60)
        assert (machine.loaded, second.worker) == (["b"], None)
        await first.finish()
        await second.finish()
        assert machine.loaded == ["c"]


@in_virtual_time
async def test_a_busy_victim_finishes_but_takes_no_new_request():
    async with fake_machine(gb=1) as machine:
        busy = await machine.running(A)
        newcomer, late = await machine.request(B), await machine.request(A)
        await elapse(60)
        assert (newcomer.worker, late.worker) == (None, None)

        await busy.finish()
        await elapse(SWAP_SECONDS)

        assert machine.loaded == ["b"]
        await newcomer.finish()
        await late.finish()
        assert machine.loaded == ["a"]


@in_virtual_time
async def test_a_newcomer_that_times_out_lets_its_victim_serve_again():
    async with fake_machine(gb=1, room_seconds=30) as machine:
        busy = await machine.running(A)
        newcomer, late = await machine.request(B), await machine.request(A)
        await elapse(29)
        assert not newcomer.task.done()

        await elapse(1 + STOP_SECONDS)

        assert "waited 30 seconds" in newcomer.task.exception().message
        assert late.worker is busy.worker


@in_virtual_time
async def test_another_model_that_falls_idle_first_spares_the_chosen_victim():
    async with fake_machine(gb=2) as machine:
        chosen, other = await machine.running(A), await machine.running(B)
        await machine.request(C)
        late = await machine.request(A)
        assert late.worker is None

        await other.finish()
        await elapse(SWAP_SECONDS)

        assert (machine.loaded, late.worker) == (["a", "c"], chosen.worker)


@in_virtual_time
async def test_a_victim_that_dies_during_the_wait_frees_its_memory():
    async with fake_machine(gb=1) as machine:
        busy = await machine.running(A)
        await machine.request(B)

        busy.worker.die()

        await elapse(SWAP_SECONDS)
        assert machine.loaded == ["b"]


@in_virtual_time
async def test_a_small_newcomer_uses_free_memory_until_a_large_one_can():
    async with fake_machine(gb=2) as machine:
        busy = await machine.running(A)
        await machine.request(model("large", gb=2))
        assert await machine.use(B) is await machine.use(B)

        await busy.finish()
        await elapse(SWAP_SECONDS)

        assert machine.loaded == ["large"]


@in_virtual_time
async def test_a_newcomer_that_needs_only_an_idle_models_memory_passes_a_waiting_one():
    async with fake_machine(gb=2) as machine:
        await machine.use(B)
        await machine.running(A)
        await machine.request(model("large", gb=2))

        await machine.request(C)

        await elapse(SWAP_SECONDS)
        assert machine.loaded == ["a", "c"]


@pytest.mark.parametrize("seed", range(5))
@in_virtual_time
async def test_endless_traffic_to_small_models_does_not_starve_a_large_one(seed):
    dice = random.Random(seed)

    async def keep_asking(small):
        while True:
            with suppress(NoCapacity):
                async with machine.pool.lease(small):
                    await elapse(dice.uniform(1, 20))

    async with fake_machine(gb=3, room_seconds=60) as machine:
        clients = [asyncio.create_task(keep_asking(A)) for _ in range(2)]
        await elapse(10)
        large = await machine.request(model("large", gb=3))
        clients += [asyncio.create_task(keep_asking(small)) for small in (B, B, C, C)]

        await elapse(2 * (20 + SWAP_SECONDS) + SWAP_SECONDS)

        assert (large.worker is not None, machine.loaded) == (True, ["large"])
        for client in clients:
            client.cancel()


@in_virtual_time
async def test_a_waiting_newcomer_is_not_refused_for_having_let_another_pass():
    async with fake_machine(gb=2, room_seconds=30) as machine:
        busy = await machine.running(A)
        large = await machine.request(model("large", gb=2))
        small = await machine.running(B)
        await elapse(20)
        await busy.finish()
        await elapse(20)

        await small.finish()
        await large.finish()

        assert machine.loaded == ["large"]


@pytest.mark.parametrize("limit", [{"gb": 2}, {"max_models": 1}], ids=str)
@in_virtual_time
async def test_a_load_stops_waiting_for_room_when_its_last_client_has_left(limit):
    async with fake_machine(**limit) as machine:
        busy = await machine.running(A)
        first, last = [await machine.request(model("large", gb=2)) for _ in range(2)]
        late = await machine.request(A)
        first.task.cancel()
        await elapse()
        assert late.worker is None

        last.task.cancel()
        await elapse()

        assert late.worker is busy.worker
        await elapse(STOP_SECONDS)
        assert [one.name for one in await machine.pool.statuses()] == ["a"]


@in_virtual_time
async def test_a_load_that_is_given_up_has_unloaded_nothing():
    async with fake_machine(gb=2) as machine:
        await machine.use(B)
        await machine.running(A)
        large = await machine.request(model("large", gb=2))
        await elapse(60)

        large.task.cancel()

        await elapse(60)
        assert machine.loaded == ["b", "a"]


@in_virtual_time
async def test_a_request_that_comes_as_a_load_is_given_up_gets_a_load_of_its_own():
    async with fake_machine(gb=1) as machine:
        busy = await machine.running(A)
        (await machine.request(B)).task.cancel()
        await elapse(STOP_SECONDS / 2)

        again = await machine.request(B)
        await busy.finish()
        await again.finish()

        assert machine.loaded == ["b"]


@in_virtual_time
async def test_growth_that_waits_lets_a_model_that_fits_load_and_ends_with_its_client():
    async with fake_machine(gb=3) as machine:
        request, busy = await machine.running(A), await machine.running(B)
        await machine.running(A)  # the growth holds this one up too
        growth = asyncio.create_task(request.worker.grow(3, serial=request.caller.serial))
        await machine.use(C)
        late = await machine.request(B)
        assert (growth.done(), late.worker) == (False, None)

        request.task.cancel()
        await elapse()

        assert "clients have left" in growth.result()
        assert (late.worker, machine.loaded) == (busy.worker, ["a", "b", "c"])


@in_virtual_time
async def test_a_paused_model_may_grow_into_the_memory_of_one_that_passed():
    async with fake_machine(gb=2) as machine:
        victim = await machine.running(A)
        await machine.request(model("large", gb=2))
        small = await machine.running(B)
        growth = asyncio.create_task(victim.worker.grow(2))
        await elapse()

        await small.finish()

        assert (await growth, machine.loaded) == ("", ["a"])


@in_virtual_time
async def test_a_pinned_newcomer_that_takes_nothing_from_a_waiting_one_passes_it():
    async with fake_machine(gb=5) as machine:
        busy = await machine.running(model("busy", gb=3))
        await machine.request(model("large", gb=4))
        await machine.request(edited(B, pinned=True))
        await machine.request(edited(C, pinned=True))
        await elapse(LOAD_SECONDS)
        assert machine.loaded == ["busy", "b"]

        await busy.finish()
        await elapse(SWAP_SECONDS)

        assert machine.loaded == ["large", "b"]


@in_virtual_time
async def test_nothing_is_evicted_if_a_pinned_model_leaves_too_little():
    async with fake_machine(gb=2) as machine:
        await machine.use(edited(A, pinned=True))
        await machine.use(B)

        with pytest.raises(NoCapacity, match="not pinned would not be enough") as refusal:
            await machine.use(model("large", gb=2))

        assert (refusal.value.retry_after, refusal.value.keys[0]) == (None, "context_size")
        assert machine.loaded == ["a", "b"]


@pytest.mark.parametrize(("required", "loaded"), [(True, ["a"]), (False, ["b", "a"])])
@in_virtual_time
async def test_only_growth_that_a_request_needs_evicts(required, loaded):
    async with fake_machine(gb=2) as machine:
        await machine.use(B)
        request = await machine.running(A)

        refusal = await request.worker.grow(2, required)

        assert (not refusal, machine.loaded) == (required, loaded)


@in_virtual_time
async def test_a_newcomer_during_growth_does_not_take_what_was_freed_for_it():
    async with fake_machine(gb=2) as machine:
        await machine.use(B)
        request = await machine.running(A)
        growth = asyncio.create_task(request.worker.grow(2))
        await elapse(STOP_SECONDS / 2)

        await machine.request(C)

        assert await growth == ""
        await elapse(60)
        assert machine.loaded == ["a"]


@in_virtual_time
async def test_growth_during_its_own_eviction_does_not_wait_for_the_newcomer():
    async with fake_machine(gb=2) as machine:
        victim = await machine.running(A)
        newcomer = await machine.request(model("large", gb=2))

        assert await asyncio.wait_for(victim.worker.grow(2), 1) == ""

        await victim.finish()
        await newcomer.finish()
        assert machine.loaded == ["large"]


@in_virtual_time
async def test_two_models_that_grow_at_once_do_not_wait_for_each_other():
    async with fake_machine(gb=2) as machine:
        first, second = await machine.running(A), await machine.running(B)
        growth = asyncio.create_task(first.worker.grow(2))
        await elapse()

        assert "unloaded itself" in await asyncio.wait_for(second.worker.grow(2), 1)

        await second.finish()
        assert (await growth, machine.loaded) == ("", ["a"])


@in_virtual_time
async def test_growth_that_times_out_gives_its_booking_back():
    async with fake_machine(gb=3, room_seconds=30) as machine:
        request, _ = await machine.running(A), await machine.running(B)

        assert "waited 30 seconds" in await request.worker.grow(3)

        await machine.use(C)
        assert machine.loaded == ["a", "b", "c"]


@pytest.mark.parametrize("seed", range(5))
@in_virtual_time
async def test_any_mix_of_loads_growth_and_leaving_clients_is_served_within_the_limit(seed):
    dice, grown = random.Random(seed), {}
    models = [model(name, gb=dice.randint(1, 4)) for name in "abcde"]

    async def grow(worker, gb):
        grown[worker] = 0
        await elapse()
        grown[worker] = not await worker.grow(gb)

    async def ask(one):
        await elapse(dice.uniform(0, 200))
        patience = dice.choice([3, 10, None])
        with suppress(TimeoutError):
            async with asyncio.timeout(patience), machine.pool.lease(one) as worker:
                if not patience and worker not in grown:
                    await grow(worker, one.config.context_size + 1)
                assert sum(map(gb_of, machine.workers)) <= 5
                await elapse(dice.uniform(0, 15))

    def gb_of(worker):
        gb = round(worker.facts.memory.weights_bytes / GB) + grown.get(worker, 0)
        return 0 if worker.ended.done() else gb

    async with fake_machine(gb=5, room_seconds=1000) as machine:
        await asyncio.gather(*(ask(dice.choice(models)) for _ in range(40)))
        await elapse(60)

        assert {one.state for one in await machine.pool.statuses()} == {"ready"}
        assert all(map(machine.pool.is_serving, machine.loaded))
