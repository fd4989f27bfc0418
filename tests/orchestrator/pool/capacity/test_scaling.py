import asyncio

from orchestrator.config.schema.replicas import ReplicasConfig
from orchestrator.pool.capacity.scaling import Autoscaler
from orchestrator.pool.pool import SCALE_SECONDS
from tests.support.fake_pool import LOAD_SECONDS, STOP_SECONDS, fake_machine, model
from tests.support.virtual_time import elapse, in_virtual_time

PAIR = model("pair", replicas=2)
START_SECONDS = SCALE_SECONDS + LOAD_SECONDS


@in_virtual_time
async def test_a_queue_adds_replicas_and_a_quiet_cooldown_removes_only_the_surplus():
    elastic = model("m", replicas={"min": 1, "max": 3, "queue": 1, "cooldown": 60})
    async with fake_machine() as machine:
        requests = [await machine.running(elastic) for _ in range(5)]
        await elapse(START_SECONDS)
        assert machine.loaded == ["m"] * 3

        for request in requests:
            await request.finish()
        await elapse(59)
        assert machine.loaded == ["m"] * 3
        await elapse(60)
        assert (machine.loaded, len(machine.workers)) == (["m"], 3)


@in_virtual_time
async def test_a_second_replica_waits_for_the_first_ones_load():
    async with fake_machine() as machine:
        await machine.request(PAIR)
        await elapse(LOAD_SECONDS - 0.5)
        assert len(machine.workers) == 1

        await elapse(2 * START_SECONDS)
        assert machine.loaded == ["pair"] * 2


@in_virtual_time
async def test_a_replica_that_dies_is_replaced_unasked_but_an_unloaded_one_is_not():
    async with fake_machine() as machine:
        worker = await machine.use(PAIR)
        await elapse(START_SECONDS)

        worker.die()
        await elapse(START_SECONDS)
        assert (machine.loaded, len(machine.workers)) == (["pair"] * 2, 3)

        await machine.pool.unload("pair")
        await elapse(500)
        assert (machine.loaded, len(machine.workers)) == ([], 3)


@in_virtual_time
async def test_a_busy_model_that_is_being_unloaded_does_not_come_back_unasked():
    async with fake_machine() as machine:
        request = await machine.running(PAIR)
        unloading = asyncio.create_task(machine.pool.unload("pair"))

        await elapse(100)
        await request.finish()
        await unloading
        await elapse(100)

        assert (machine.loaded, len(machine.workers)) == ([], 1)


@in_virtual_time
async def test_a_further_replica_evicts_no_model_and_is_tried_less_and_less_often():
    async with fake_machine(gb=2) as machine:
        await machine.use(model("idle"))
        await machine.use(PAIR)

        await elapse(5 + 10 + 20 + 4 * (SCALE_SECONDS + STOP_SECONDS))

        assert machine.loaded == ["idle", "pair"]
        assert len(machine.workers) == 2 + 4


def test_replicas_grow_at_once_and_shrink_after_a_whole_quiet_cooldown():
    scaler, replicas = Autoscaler(), ReplicasConfig(min=1, max=3)
    moments = [(0, 8, 1), (1, 9, 1), (2, 99, 2), (3, 0, 3), (40, 17, 3), (70, 0, 3), (130, 0, 3)]

    changes = [scaler.change(replicas, queued, count, now) for now, queued, count in moments]

    assert changes == [0, 1, 1, 0, 0, 0, -2]


def test_a_failed_start_is_not_repeated_at_once():
    scaler = Autoscaler()
    scaler.note_failure(now=100)

    assert [scaler.change(ReplicasConfig(min=2), 0, 1, now) for now in (101, 110)] == [0, 1]
