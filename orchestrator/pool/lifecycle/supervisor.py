"""The task that runs one replica: it loads the model, watches the worker, and stops it."""

import asyncio
import logging
import math
from collections.abc import Callable
from functools import partial

from backends.protocol import worker_pb2 as pb
from backends.registry import BackendEntry
from orchestrator.errors import ExitCause, LoadFailed, PodiumError, WorkerDied
from orchestrator.pool import clock
from orchestrator.pool.capacity.admission import Abandoned, MemoryAdmission
from orchestrator.pool.capacity.growth import answer_growth
from orchestrator.pool.changes import ChangeNotifier
from orchestrator.pool.lifecycle.file_transfer import FileTransfer
from orchestrator.pool.lifecycle.model_state import ModelState
from orchestrator.pool.placement.local import Placement
from orchestrator.pool.policy import MemoryFootprint, PoolPolicy
from orchestrator.pool.replica import Replica, footprint_of
from orchestrator.pool.worker.client import Worker
from orchestrator.pool.worker.greedy import try_backends
from orchestrator.pool.worker.remote import DownloadNeeded
from orchestrator.pool.worker.watchdog import watch

log = logging.getLogger("podium.pool")

# For a backend that has loaded this model before, a death in loading is likelier bad luck.
TRIES_FOR_KNOWN_BACKEND = 4
FORCED_FLUSH_SECONDS = 2  # a worker that is stopped by force may well hang


class ReplicaSupervisor:
    def __init__(
        self,
        replica: Replica,
        model_state: ModelState,
        policy: PoolPolicy,
        placement_for: Callable[[BackendEntry], Placement],
        changes: ChangeNotifier,
        admission: MemoryAdmission | None = None,
    ) -> None:
        self._admission = admission
        self._growth: asyncio.Task[None] | None = None
        self._replica = replica
        self._model_state = model_state
        self._policy = policy
        self._placement_for = placement_for
        self._changes = changes
        self._name = replica.spec.name
        self._transfer = FileTransfer(replica, policy.hang_seconds)
        self._watchdog: asyncio.Task[None] | None = None

    async def run(self, backends: list[BackendEntry]) -> None:
        replica, started = self._replica, clock.now()
        try:
            worker = await try_backends(
                self._name, replica.model.location, backends, self._load_with_retries
            )
            seconds = clock.now() - started
            where = " at ".join(filter(None, [worker.backend, worker.process.node]))
            log.info("%s: loaded on %s in %.1f s", self._name, where, seconds)
            if summary := _summary(worker.facts):
                log.info("%s: %s", self._name, summary)
            self._model_state.last_backend = worker.backend
            self._model_state.num_loads += 1
            self._model_state.scaler.note_success()
            replica.state, replica.last_used = "ready", clock.now()
            self._changes.announce()
            if self._admission and not worker.process.node:
                self._growth = asyncio.create_task(answer_growth(self._admission, replica, worker))
            await self._serve(worker)
        except Abandoned as abandoned:
            log.info("%s", abandoned)
        except DownloadNeeded as needed:
            log.info("%s", needed)
            replica.failure = needed
            self._model_state.scaler.note_failure(clock.now())
        except Exception as error:
            log.error("%s", error, exc_info=not isinstance(error, PodiumError))
            replica.failure = error if isinstance(error, PodiumError) else LoadFailed(repr(error))
            self._model_state.failed_at[replica.address] = clock.now()
            self._model_state.scaler.note_failure(clock.now())
        finally:
            replica.state = "stopping"
            try:
                await self._flush_cache()
            finally:
                await self._stop_worker()

    async def _load_with_retries(self, backend: BackendEntry) -> Worker:
        tries = TRIES_FOR_KNOWN_BACKEND if backend.name == self._model_state.last_backend else 1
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
        replica, placement = self._replica, self._placement_for(backend)
        while True:
            request = pb.LoadRequest.FromString(replica.spec.load_request)
            replica.state = "waiting"
            worker = replica.worker = await placement.launch(replica, backend, request)
            worker.process.ended.add_done_callback(partial(self._note_exit, worker))
            if worker.process.node and not await self._transfer.run(worker, request):
                await self._stop_worker()
                continue
            self._watchdog = asyncio.create_task(
                watch(worker, self._has_waiters, self._policy.hang_seconds)
            )
            replica.facts = await self._plan(worker, backend, request)
            if await placement.reserve(replica, backend, replica.facts.memory):
                break
            await self._stop_worker()
        replica.state = "loading"
        await worker.load(request)
        worker.files = replica.spec.files
        if not worker.process.node:
            replica.footprint = footprint_of(worker.facts.memory)
        replica.prefixes.fit_to(worker.facts.memory.cache_tokens)
        return worker

    async def _plan(
        self, worker: Worker, backend: BackendEntry, request: pb.LoadRequest
    ) -> pb.ModelFacts:
        """The worker's estimate. It leaves in `request` the budget that the estimate is for."""
        admission, placement = self._admission, request.placement
        stays_on_cpu = placement.HasField("gpu_layers") and not placement.gpu_layers
        if not (admission and backend.uses_gpu) or stays_on_cpu or worker.process.node:
            return await self._glance(worker, request)

        async def make_plan() -> pb.ModelFacts:
            request.budget.CopyFrom(admission.budget(self._name))
            return await self._glance(worker, request)

        return await admission.gpu_planning.plan(make_plan)

    async def _glance(self, worker: Worker, request: pb.LoadRequest) -> pb.ModelFacts:
        self._replica.state = "loading"
        facts = await worker.glance(request)
        self._replica.state = "waiting"
        return facts

    async def _serve(self, worker: Worker) -> None:
        replica, ended = self._replica, worker.process.ended
        while not ended.done():
            if replica.dismissed and not replica.leases:
                log.info("%s: unloaded %s", self._name, replica.dismissed)
                return
            try:
                async with asyncio.timeout(self._idle_seconds_left()):
                    await self._changes.next()
            except TimeoutError:
                if self._idle_seconds_left() == 0:
                    replica.dismiss(f"after {replica.idle_limit(self._policy):g} idle seconds")
        log.error("%s: %s", self._name, ended.result())
        if ended.result().cause is ExitCause.KILLED and worker.num_requests_at_exit:
            # One of them used the memory up, and fails by itself. The model is sound.
            self._model_state.num_crashes += 1
        else:
            self._note_crash(ended.result().message)
        if node := worker.process.node:
            self._model_state.lost_at[node] = clock.now()

    def _idle_seconds_left(self) -> float | None:
        seconds = self._model_state.seconds_to_unload(self._replica, self._policy)
        return None if self._replica.leases or math.isinf(seconds) else seconds

    def _has_waiters(self) -> bool:
        return self._replica.state == "loading" or (
            self._replica.state == "ready" and self._replica.leases > 0
        )

    def _note_exit(self, worker: Worker, _: object) -> None:
        """It runs before any request learns of the exit and gives its lease back."""
        worker.num_requests_at_exit = self._replica.leases
        self._changes.announce()

    def _note_crash(self, cause: str) -> None:
        self._model_state.num_crashes += 1
        self._model_state.backoff.note_crash(cause, clock.now())

    async def _flush_cache(self) -> None:
        worker = self._replica.worker
        if not worker or worker.process.ended.done():
            return
        if pb.CAPABILITY_FLUSH_CACHE in worker.facts.capabilities:
            task = asyncio.current_task()
            is_forced = self._replica.dismissed and task and task.cancelling()
            try:
                async with asyncio.timeout(FORCED_FLUSH_SECONDS if is_forced else None):
                    await worker.flush_cache()
            except (PodiumError, TimeoutError) as error:
                why = str(error) or "The worker was stopped by force."
                log.warning("%s: The prompt cache lacks the last prompts: %s", self._name, why)

    async def _stop_worker(self) -> None:
        for task in filter(None, (self._watchdog, self._growth)):
            task.cancel()
        if worker := self._replica.worker:
            await worker.stop()
        self._replica.worker, self._replica.footprint = None, MemoryFootprint()
        self._replica.holds = ""
        self._changes.announce()


def _summary(facts: pb.ModelFacts) -> str:
    context = f"a context of {facts.context_size:,} tokens" if facts.context_size else ""
    if context and facts.context_reason:
        context += f" ({facts.context_reason})"
    kernels = f"CPU kernels: {facts.cpu_kernels}" if facts.cpu_kernels else ""
    return "; ".join(filter(None, [context, facts.memory.placement, kernels]))
