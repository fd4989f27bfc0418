"""Keeps the workers of each model in use. One task owns each worker; requests lease it."""

import asyncio
import copy
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path

from backends.protocol import worker_pb2 as pb
from backends.registry import BACKENDS, BackendEntry, find_backend
from orchestrator.config.catalog import Model
from orchestrator.errors import (
    BackingOff,
    PodiumError,
    QueueFull,
    ShuttingDown,
    WorkerDied,
)
from orchestrator.pool.capacity.admission import MemoryAdmission
from orchestrator.pool.changes import ChangeNotifier
from orchestrator.pool.facts_cache import FactsCache
from orchestrator.pool.lifecycle.model_state import ModelCounts, ModelState, WorkerStatus, status_of
from orchestrator.pool.lifecycle.supervisor import ReplicaSupervisor
from orchestrator.pool.placement.addressed import AddressPlacement
from orchestrator.pool.placement.local import LocalPlacement, Placement
from orchestrator.pool.policy import PoolPolicy
from orchestrator.pool.replica import Replica, WorkerSpec
from orchestrator.pool.routing import BlockHashes, block_hashes, choose_replica
from orchestrator.pool.worker.client import Worker
from orchestrator.pool.worker.greedy import backends_to_try
from orchestrator.pool.worker.inspector import inspect_each
from orchestrator.pool.worker.launcher import Launcher
from orchestrator.pool.worker.load_options import LoadDefaults, load_request
from orchestrator.pool.worker.remote import RemoteSettings
from orchestrator.request import Prompt

CHANGED = "as its YAML or its file has changed"
SURPLUS = "as fewer replicas will do"
SCALE_SECONDS = 1
RETRY_SECONDS = 1


class Pool:
    def __init__(
        self,
        defaults: LoadDefaults,
        policy: PoolPolicy | None = None,
        remote: RemoteSettings | None = None,
    ) -> None:
        self._defaults = defaults
        self._policy = policy or PoolPolicy()
        self._launcher = Launcher()
        self._changes = ChangeNotifier()
        self._closed = False
        self._records: dict[str, ModelState] = {}
        self._owners: dict[Replica, asyncio.Task[None]] = {}
        self._room = MemoryAdmission(self._policy, self._owners.keys(), self._changes)
        glance = partial(
            inspect_each, self._launcher, defaults, briefly=True, budget=self._room.budget
        )
        self._survey = FactsCache(self._spec, glance)
        self._scaling: asyncio.Task[None] | None = None
        remote = remote or RemoteSettings()
        self._here = LocalPlacement(self._launcher, self._room)
        self._by_address = AddressPlacement(remote, self._room)
        self._cluster: Placement | None = None
        if remote.on_ray:
            from orchestrator.pool.placement.ray.placement import RayPlacement

            self._cluster = RayPlacement(remote, self._policy, self._room)

    def start(self) -> None:
        self._launcher.stock()
        self._scaling = asyncio.create_task(self._keep_scaling())

    def runs_elsewhere(self, model: Model) -> bool:
        """If so, its files need not be on this machine."""
        attached = find_backend(model.config.backend or "", self._defaults.external)
        on_cluster = self._cluster is not None and attached not in self._defaults.external
        return on_cluster or bool(model.config.worker)

    async def close(self) -> None:
        """Requests that are still in hand fail with ShuttingDown."""
        self._closed = True
        owners = [*self._owners.values(), *filter(None, [self._scaling])]
        for owner in owners:
            owner.cancel()
        await asyncio.gather(*owners, return_exceptions=True)
        await self._survey.close()
        await self._launcher.close()

    @contextmanager
    def admit(self, model: Model, num_choices: int = 1) -> Iterator[None]:
        """A place in the model's queue, for a whole request with all of its retries."""
        record = self._follow(model)
        seconds = math.ceil(record.backoff.seconds_left(time.monotonic()))
        if seconds and not any(replica.is_serving for replica in self._replicas(record.spec)):
            raise BackingOff(
                f"{model.name!r} has crashed {record.backoff.crashes} times in a row, and will be "
                f"tried again in {seconds} s. {record.backoff.last_cause}",
                retry_after=seconds,
            )
        limit = self._policy.max_queue
        if record.num_queued and record.num_queued + num_choices > limit:
            raise QueueFull(
                f"{model.name!r} has {record.num_queued} replies in hand, and --max-queue is "
                f"{limit}. Try again shortly.",
                retry_after=RETRY_SECONDS,
            )
        record.num_queued += num_choices
        try:
            yield
        finally:
            record.num_queued -= num_choices

    def note_answered(self, model: Model) -> None:
        self._records[model.name].backoff.note_success()

    @asynccontextmanager
    async def lease(
        self, model: Model, *, alone: bool = False, prompt: Prompt = ""
    ) -> AsyncIterator[Worker]:
        """A worker of the model, started if need be. Giving up the wait does not stop the load."""
        record = self._records.get(model.name) or self._follow(model)
        trail = block_hashes(prompt) if model.config.replicas.most > 1 else ()
        async with record.turns.take(alone=alone):
            for tries_left in reversed(range(len(model.config.worker) or 1)):
                resident = await self._join(model, record, trail)
                try:
                    await self._until_settled(resident)
                    if resident.failure and tries_left:
                        continue  # another address may answer
                    if resident.failure:
                        raise copy.copy(resident.failure)  # each request gets its own traceback
                    if resident.worker is None or resident.state != "ready":
                        raise WorkerDied("The worker ended as soon as it had loaded.")
                    record.in_use = record.in_use or not resident.dismissed
                    yield resident.worker
                    return
                finally:
                    self._leave(resident, record)

    def follow(self, find: Callable[[str], Model]) -> None:
        """Let go of workers whose YAML has changed or gone, once their requests have finished."""
        for resident in list(self._owners):
            try:
                self._follow(find(resident.spec.name))
            except PodiumError:
                resident.dismiss("as it is no longer served")
                self._records[resident.spec.name].in_use = False
        self._changes.announce()

    async def unload(self, name: str) -> bool:
        """Waits for its requests to finish and its worker to exit. False if it was not loaded."""
        leaving = [resident for resident in self._owners if resident.spec.name == name]
        for resident in leaving:
            resident.dismiss("on request")
        if record := self._records.get(name):
            record.in_use = False
        self._changes.announce()
        await self._changes.until(lambda: self._owners.keys().isdisjoint(leaving))
        return bool(leaving)

    async def inspect(self, models: Sequence[Model]) -> list[pb.ModelFacts | PodiumError]:
        outcomes = inspect_each(
            self._launcher, self._defaults, models, briefly=False, budget=self._room.budget
        )
        return [outcome async for outcome in outcomes]

    async def known_facts(self, models: Sequence[Model]) -> list[pb.ModelFacts | None]:
        """Capabilities, context size and memory, as far as they can be had at once."""
        for resident in self._owners:
            if resident.facts:
                self._survey.note(resident.spec, resident.facts)
        return await self._survey.facts(models)

    @property
    def backends(self) -> list[BackendEntry]:
        return [*BACKENDS, *self._defaults.external]

    async def statuses(self) -> list[WorkerStatus]:
        return await asyncio.gather(*map(status_of, list(self._owners)))

    def counts(self) -> list[ModelCounts]:
        return [
            ModelCounts(name, record.num_queued, record.num_loads, record.num_crashes)
            for name, record in self._records.items()
        ]

    def _spec(self, model: Model) -> WorkerSpec:
        request, config = load_request(model, self._defaults), model.config
        paths = {request.model, request.drafting.model, *(lora.path for lora in request.adapters)}
        if self.runs_elsewhere(model):  # a node that fetches into a shared folder changes nothing
            paths -= {str(model.folder / file.filename) for file in model.downloads}
        files = tuple(_identity(Path(path)) for path in sorted(paths) if path)
        place = (config.worker, config.gpus)
        return WorkerSpec(model.name, config.backend, request.SerializeToString(), files, place)

    def _follow(self, model: Model) -> ModelState:
        spec = self._spec(model)
        record = self._records.setdefault(model.name, ModelState(spec, model))
        record.model = model
        if record.spec != spec:
            record.spec = spec
            record.in_use = False
            record.backoff.note_success()  # the edit may be the cure
        for resident in self._owners:
            if resident.spec.name == model.name:
                resident.pinned = model.config.pinned
                if resident.spec != spec:
                    resident.dismiss(CHANGED)
        return record

    async def _join(self, model: Model, record: ModelState, trail: BlockHashes) -> Replica:
        spec = self._spec(model)
        while True:
            if self._closed:
                raise ShuttingDown("The server is stopping. Try again.", retry_after=RETRY_SECONDS)
            replicas = self._replicas(spec)
            if serving := [replica for replica in replicas if replica.is_serving]:
                trusted = [one for one in serving if not record.suspects(one, time.monotonic())]
                resident = choose_replica(trusted or serving, trail)
            else:
                resident = replicas[0] if replicas else self._start(spec, model, record)
            if not resident.paused:
                resident.leases += 1
                record.last_used = time.monotonic()
                resident.prefixes.note(trail)
                self._changes.announce()
                return resident
            await self._changes.next()

    async def _until_settled(self, resident: Replica) -> None:
        await self._changes.until(lambda: resident.state in ("ready", "stopping"))

    def _leave(self, resident: Replica, record: ModelState) -> None:
        resident.leases -= 1
        resident.last_used = record.last_used = time.monotonic()
        if resident.spec != record.spec and not resident.leases:
            resident.dismiss(CHANGED)
        self._changes.announce()

    def _replicas(self, spec: WorkerSpec) -> list[Replica]:
        return [other for other in self._owners if other.spec == spec and other.is_open]

    async def _keep_scaling(self) -> None:
        while True:
            await asyncio.sleep(SCALE_SECONDS)
            for record in self._records.values():
                with suppress(PodiumError):  # its next request is told
                    self._scale(record)

    def _scale(self, record: ModelState) -> None:
        """Also replaces what has died. A lone worker here is left to the next request."""
        model, replicas, now = record.model, self._replicas(record.spec), time.monotonic()
        change = record.scaler.change(model.config.replicas, record.num_queued, len(replicas), now)
        for replica in sorted(replicas, key=lambda one: one.leases)[: max(0, -change)]:
            replica.dismiss(SURPLUS)
            self._changes.announce()
        is_kept_up = model.config.replicas.most > 1 or self.runs_elsewhere(model)
        if any(
            one.spec == record.spec and one.dismissed not in ("", SURPLUS) for one in self._owners
        ):
            return  # it is making way
        if change > 0 and is_kept_up and record.in_use and not record.backoff.seconds_left(now):
            # The first goes alone. The others learn from it which backend and how much memory.
            is_proven = any(replica.is_serving for replica in replicas)
            for _ in range(change if is_proven else not replicas):
                self._start(record.spec, model, record)

    def _start(self, spec: WorkerSpec, model: Model, record: ModelState) -> Replica:
        backends = backends_to_try(model, record.winner, self._defaults.external)
        replicas = self._replicas(spec)
        free = [one for one in model.config.worker if one not in {r.address for r in replicas}]
        address = min(free, key=lambda one: record.failed_at.get(one, 0), default="")
        resident = Replica(spec, model, model.config.pinned, address, has_siblings=bool(replicas))
        placement_for = partial(self._placement, resident)
        owner = ReplicaSupervisor(
            resident, record, self._policy, placement_for, self._changes, self._room
        )

        def forget(_: object) -> None:
            del self._owners[resident]
            if resident.dismissed not in ("", SURPLUS) and resident.spec == record.spec:
                record.in_use = any(other.leases for other in self._replicas(spec))
            self._changes.announce()

        self._owners[resident] = asyncio.create_task(owner.run(backends))
        self._owners[resident].add_done_callback(forget)
        return resident

    def _placement(self, resident: Replica, backend: BackendEntry) -> Placement:
        if resident.address:
            return self._by_address
        return self._cluster if self._cluster and backend in BACKENDS else self._here


def _identity(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    # A folder's time changes with any stray file in it.
    return status.st_ino if path.is_dir() else (status.st_ino, status.st_size, status.st_mtime_ns)
