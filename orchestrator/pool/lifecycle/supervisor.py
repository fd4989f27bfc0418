"""The task that owns one resident: it loads the model, watches over the worker, and stops it."""

import asyncio
import logging
import time
from collections.abc import Callable

from backends.protocol import worker_pb2 as pb
from backends.registry import BackendEntry
from orchestrator.errors import LoadFailed, PodiumError, WorkerDied
from orchestrator.pool.capacity.admission import MemoryAdmission
from orchestrator.pool.capacity.growth import answer_growth
from orchestrator.pool.changes import ChangeNotifier
from orchestrator.pool.lifecycle.model_state import ModelState
from orchestrator.pool.placement.local import Placement
from orchestrator.pool.policy import MemoryFootprint, PoolPolicy
from orchestrator.pool.replica import Replica, footprint_of
from orchestrator.pool.worker.client import Worker
from orchestrator.pool.worker.greedy import try_backends
from orchestrator.pool.worker.watchdog import watch

log = logging.getLogger("podium.pool")

# For a backend that has loaded this model before, a death in loading is likelier bad luck.
TRIES_FOR_A_WINNER = 4


class ReplicaSupervisor:
    def __init__(
        self,
        resident: Replica,
        record: ModelState,
        policy: PoolPolicy,
        placement_for: Callable[[BackendEntry], Placement],
        changes: ChangeNotifier,
        room: MemoryAdmission | None = None,
    ) -> None:
        self._room = room
        self._growth: asyncio.Task[None] | None = None
        self._resident = resident
        self._record = record
        self._policy = policy
        self._placement_for = placement_for
        self._changes = changes
        self._name = resident.spec.name
        self._watchdog: asyncio.Task[None] | None = None

    async def run(self, backends: list[BackendEntry]) -> None:
        resident, started = self._resident, time.monotonic()
        try:
            worker = await try_backends(
                self._name, resident.model.location, backends, self._load_with_retries
            )
            seconds = time.monotonic() - started
            where = " at ".join(filter(None, [worker.backend, worker.process.node]))
            log.info("%s: loaded on %s in %.1f s", self._name, where, seconds)
            if summary := _summary(worker.facts):
                log.info("%s: %s", self._name, summary)
            self._record.winner = worker.backend
            self._record.num_loads += 1
            self._record.scaler.note_success()
            resident.state, resident.last_used = "ready", time.monotonic()
            self._changes.announce()
            if self._room and not worker.process.node:
                self._growth = asyncio.create_task(answer_growth(self._room, resident, worker))
            await self._serve(worker)
        except Exception as error:
            log.error("%s", error, exc_info=not isinstance(error, PodiumError))
            resident.failure = error if isinstance(error, PodiumError) else LoadFailed(repr(error))
            self._record.failed_at[resident.address] = time.monotonic()
            self._record.scaler.note_failure(time.monotonic())
        finally:
            resident.state = "stopping"
            await self._stop_worker()

    async def _load_with_retries(self, backend: BackendEntry) -> Worker:
        tries = TRIES_FOR_A_WINNER if backend.name == self._record.winner else 1
        while True:
            try:
                return await self._load(backend)
            except PodiumError as error:
                await self._stop_worker()
                tries -= 1
                if not isinstance(error, WorkerDied):
                    raise
                self._note_crash(error.message)
                if not tries:
                    raise

    async def _load(self, backend: BackendEntry) -> Worker:
        resident, placement = self._resident, self._placement_for(backend)
        while True:
            request = pb.LoadRequest.FromString(resident.spec.load_request)
            resident.state = "waiting"
            worker = resident.worker = await placement.launch(resident, backend, request)
            worker.process.ended.add_done_callback(lambda _: self._changes.announce())
            self._watchdog = asyncio.create_task(
                watch(worker, self._is_wanted, self._policy.hang_seconds)
            )
            resident.state = "loading"
            resident.facts = await worker.glance(request)
            resident.state = "waiting"
            if await placement.reserve(resident, backend, resident.facts.memory):
                break
            await self._stop_worker()
        resident.state = "loading"
        await worker.load(request)
        worker.files = resident.spec.files
        if not worker.process.node:
            resident.footprint = footprint_of(worker.facts.memory)
        resident.prefixes.fit_to(worker.facts.memory.cache_tokens)
        return worker

    async def _serve(self, worker: Worker) -> None:
        resident, ended = self._resident, worker.process.ended
        while not ended.done():
            if resident.dismissed and not resident.leases:
                log.info("%s: unloaded %s", self._name, resident.dismissed)
                return
            try:
                async with asyncio.timeout(self._idle_seconds_left()):
                    await self._changes.next()
            except TimeoutError:
                if self._idle_seconds_left() == 0:
                    resident.dismiss(f"after {self._policy.idle_seconds:g} idle seconds")
        log.error("%s: %s", self._name, ended.result())
        self._note_crash(ended.result())
        if node := worker.process.node:
            self._record.lost_at[node] = time.monotonic()

    def _idle_seconds_left(self) -> float | None:
        resident = self._resident
        if not self._policy.idle_seconds or resident.pinned or resident.leases:
            return None
        last_used = max(resident.last_used, self._record.last_used)
        return max(0, last_used + self._policy.idle_seconds - time.monotonic())

    def _is_wanted(self) -> bool:
        return self._resident.state == "loading" or (
            self._resident.state == "ready" and self._resident.leases > 0
        )

    def _note_crash(self, cause: str) -> None:
        self._record.num_crashes += 1
        self._record.backoff.note_crash(cause, time.monotonic())

    async def _stop_worker(self) -> None:
        for task in filter(None, (self._watchdog, self._growth)):
            task.cancel()
        if worker := self._resident.worker:
            await worker.stop()
        self._resident.worker, self._resident.footprint = None, MemoryFootprint()
        self._resident.holds = ""
        self._changes.announce()


def _summary(facts: pb.ModelFacts) -> str:
    context = f"a context of {facts.context_size:,} tokens" if facts.context_size else ""
    if context and facts.context_reason:
        context += f" ({facts.context_reason})"
    return "; ".join(filter(None, [context, facts.memory.placement]))
