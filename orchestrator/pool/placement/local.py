"""Where a worker runs: the interface, and the way that needs no other machine."""

from typing import Protocol

from backends.machine import usable_cores
from backends.protocol import worker_pb2 as pb
from backends.registry import BackendEntry
from orchestrator.pool.capacity.admission import MemoryAdmission
from orchestrator.pool.replica import Replica, footprint_of, free_on_gpus
from orchestrator.pool.worker.client import Worker
from orchestrator.pool.worker.launcher import Launcher


class Placement(Protocol):
    async def launch(
        self, resident: Replica, backend: BackendEntry, request: pb.LoadRequest
    ) -> Worker:
        """An empty worker. It edits `request` to suit the place."""

    async def reserve(
        self, resident: Replica, backend: BackendEntry, estimate: pb.MemoryEstimate
    ) -> bool:
        """Room for the model where its worker is. False asks for another launch, elsewhere."""


class LocalPlacement:
    def __init__(self, launcher: Launcher, room: MemoryAdmission) -> None:
        self._launcher = launcher
        self._room = room

    async def launch(
        self, resident: Replica, backend: BackendEntry, request: pb.LoadRequest
    ) -> Worker:
        if (most := resident.model.config.replicas.most) > 1 and not request.threads:
            request.threads = max(1, usable_cores() // most)
        if backend.uses_gpu:
            await self._room.until_gpus_settle()
        request.budget.CopyFrom(self._room.budget(resident.spec.name))
        return await self._launcher.launch(backend, resident.spec.name)

    async def reserve(
        self, resident: Replica, backend: BackendEntry, estimate: pb.MemoryEstimate
    ) -> bool:
        if backend.single:
            await self._room.take_over(resident, f"The backend {backend.name}")
        await self._room.reserve(resident, footprint_of(estimate), free_on_gpus(estimate))
        return True
