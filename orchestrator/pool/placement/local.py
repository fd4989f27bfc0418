"""The placement interface, and the placement on this machine."""

from typing import Protocol

from backends.machine import usable_cores
from backends.protocol import worker_pb2 as pb
from backends.registry import BackendEntry
from orchestrator.errors import NoCapacity
from orchestrator.pool.capacity.admission import MemoryAdmission
from orchestrator.pool.replica import Replica, footprint_of, free_on_gpus
from orchestrator.pool.worker.client import Worker
from orchestrator.pool.worker.launcher import Launcher


class Placement(Protocol):
    async def launch(
        self, replica: Replica, backend: BackendEntry, request: pb.LoadRequest
    ) -> Worker:
        """An empty worker. It edits `request` to suit the place."""

    async def reserve(
        self, replica: Replica, backend: BackendEntry, estimate: pb.MemoryEstimate
    ) -> bool:
        """Reserves the model's memory where its worker is. False asks for another launch."""


class LocalPlacement:
    def __init__(self, launcher: Launcher, admission: MemoryAdmission) -> None:
        self._launcher = launcher
        self._admission = admission

    async def launch(
        self, replica: Replica, backend: BackendEntry, request: pb.LoadRequest
    ) -> Worker:
        if (most := replica.model.config.replicas.most) > 1 and not request.threads:
            request.threads = max(1, usable_cores() // most)
        request.budget.CopyFrom(self._admission.budget(replica.spec.name))
        return await self._launcher.launch(backend, replica.spec.name)

    async def reserve(
        self, replica: Replica, backend: BackendEntry, estimate: pb.MemoryEstimate
    ) -> bool:
        if backend.single:
            await self._admission.take_over(replica, f"The backend {backend.name}")
        planned_around = self._admission.immovable()
        try:
            await self._admission.reserve(replica, footprint_of(estimate), free_on_gpus(estimate))
        except NoCapacity as refusal:
            if refusal.retry_after or self._admission.immovable() <= planned_around:
                raise
            return False  # a pinned model was ahead in the queue, and a new plan may fit around it
        return True
