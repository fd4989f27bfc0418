"""Models that compete for a GPU, whose free memory only their workers can measure."""

import pytest

from tests.support.fake_pool import GB, LOAD_SECONDS, FakeGpu, fake_machine, model
from tests.support.virtual_time import elapse, in_virtual_time

A, B, C = (model(name, gb=6) for name in "abc")


async def request(machine, model, plan_seconds):
    machine.launcher.plan_seconds = plan_seconds
    return await machine.request(model)


def gb_on_gpu(request):
    return request.worker.facts.memory.gpu_bytes / GB


@pytest.mark.parametrize("plan_seconds", [1, 2, 1 + 2 * LOAD_SECONDS])
@pytest.mark.parametrize(("pinned", "expected"), [(False, 6), (True, 4)])
@in_virtual_time
async def test_two_cold_loads_at_once_end_as_two_in_turn(plan_seconds, pinned, expected):
    async with fake_machine(gpu=FakeGpu(10)) as machine:
        first = await request(machine, model("a", gb=6, pinned=pinned), 1)
        second = await request(machine, B, plan_seconds)

        await first.finish()
        await second.finish()

        assert (gb_on_gpu(first), gb_on_gpu(second), len(machine.workers)) == (6, expected, 2)


@in_virtual_time
async def test_a_plan_during_which_a_model_exits_is_made_again():
    async with fake_machine(gpu=FakeGpu(10)) as machine:
        await machine.use(model("idle", gb=5))
        leaving = await machine.use(model("leaving", gb=5))
        newcomer = await request(machine, A, 2)

        leaving.die()
        await newcomer.finish()

        assert (gb_on_gpu(newcomer), machine.loaded) == (6, ["a"])


@in_virtual_time
async def test_a_model_is_fitted_around_a_pinned_one_that_was_ahead_in_the_queue():
    async with fake_machine(gpu=FakeGpu(10)) as machine:
        busy = await machine.running(A)
        pinned = await machine.request(model("pinned", gb=6, pinned=True))
        late = await machine.request(B)

        await busy.finish()
        await late.finish()

        assert (gb_on_gpu(pinned), gb_on_gpu(late)) == (6, 4)


@in_virtual_time
async def test_a_model_that_fits_waits_neither_for_a_slow_plan_nor_for_a_load_without_room():
    async with fake_machine(gpu=FakeGpu(10)) as machine:
        await machine.running(A)
        await request(machine, B, 0)
        await request(machine, C, 100)

        small = await request(machine, model("small", gb=2), 0)
        await elapse(LOAD_SECONDS)

        assert (gb_on_gpu(small), machine.loaded) == (2, ["a", "small"])


@in_virtual_time
async def test_a_model_for_the_cpu_does_not_wait_for_a_load_on_the_gpu():
    async with fake_machine(gpu=FakeGpu(10)) as machine:
        await machine.request(A)
        await machine.request(model("cpu", gpu_layers=0))

        await elapse(LOAD_SECONDS)

        assert machine.loaded == ["a", "cpu"]


@in_virtual_time
async def test_a_run_of_quick_loads_does_not_starve_a_slow_plan():
    async with fake_machine(gpu=FakeGpu(10)) as machine:
        slow = await request(machine, model("slow", gb=2), 3 * LOAD_SECONDS)
        machine.launcher.plan_seconds = 0

        for one in (A, B) * 4:
            await machine.use(one)

        assert slow.worker is not None


@pytest.mark.parametrize(
    ("ram_gb", "gpu_gb", "loaded"),
    [(13, 12, ["a", "b"]), (12, 99, ["b"]), (99, 11, ["b"])],
    ids=["both hold two", "main memory is short", "the GPU is short"],
)
@pytest.mark.parametrize("grows", [False, True])
@in_virtual_time
async def test_a_unified_gpu_counts_once_against_each_limit(ram_gb, gpu_gb, loaded, grows):
    async with fake_machine(gb=ram_gb, gpu=FakeGpu(gpu_gb, unified=True)) as machine:
        await machine.use(A)

        second = await machine.running(model("b", gb=1) if grows else B)
        if grows:
            assert await second.worker.grow(6) == ""

        assert machine.loaded == loaded
