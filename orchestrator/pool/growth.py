"""Answers a loaded worker that asks for more memory."""

import logging
from contextlib import suppress

from backends.protocol import worker_pb2 as pb
from orchestrator.errors import NoRoom, PodiumError
from orchestrator.pool.resident import Resident, footprint_of, free_on_gpus
from orchestrator.pool.room import Room
from orchestrator.pool.worker import Worker

log = logging.getLogger("podium.pool")


async def answer_growth(room: Room, resident: Resident, worker: Worker) -> None:
    """Runs until the worker ends, or says that it never grows."""

    async def decide(growth: pb.Growth) -> pb.Grant:
        memory, name = growth.memory, resident.spec.name
        try:
            await room.grow(resident, footprint_of(memory), free_on_gpus(memory), growth.required)
        except NoRoom as refusal:
            log.debug("%s: may not grow. %s", name, refusal)
            return pb.Grant(refusal=refusal.message)
        log.debug("%s: may grow to a cache of %d tokens", name, memory.allocated_tokens)
        return pb.Grant()

    with suppress(PodiumError):
        await worker.answer_growth(decide)
