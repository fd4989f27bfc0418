"""Answers a loaded worker that asks for more memory."""

import logging
from contextlib import suppress

from backends.protocol import worker_pb2 as pb
from orchestrator.errors import NoCapacity, PodiumError
from orchestrator.pool.capacity.admission import MemoryAdmission
from orchestrator.pool.replica import Replica, footprint_of, free_on_gpus
from orchestrator.pool.worker.client import Worker

log = logging.getLogger("podium.pool")


async def answer_growth(admission: MemoryAdmission, replica: Replica, worker: Worker) -> None:
    """Runs until the worker ends, or says that it never grows."""

    async def decide(growth: pb.Growth) -> pb.Grant:
        memory, name = growth.memory, replica.spec.name
        try:
            await admission.grow(
                replica, footprint_of(memory), free_on_gpus(memory), growth.required, growth.serial
            )
        except NoCapacity as refusal:
            log.debug("%s: may not grow. %s", name, refusal)
            return pb.Grant(refusal=refusal.message)
        log.debug("%s: may grow to a cache of %d tokens", name, memory.allocated_tokens)
        return pb.Grant()

    with suppress(PodiumError):
        await worker.answer_growth(decide)
