"""The worker pool. Requests lease the worker of a replica, which follows its model's YAML."""

import asyncio
import copy
import logging
import math
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from backends.protocol import worker_pb2 as pb
from backends.registry import BACKENDS, BackendEntry
from orchestrator.caller import current_caller
from orchestrator.config.catalog import Model
from orchestrator.errors import (
    BackingOff,
    PodiumError,
    ShuttingDown,
    WorkerDied,
)
from orchestrator.pool import clock
from orchestrator.pool.changes import ChangeNotifier
from orchestrator.pool.facts_cache import FactsCache
from orchestrator.pool.file_identities import FileIdentities
from orchestrator.pool.lifecycle.model_state import ModelCounts, ModelState, WorkerStatus, status_of
from orchestrator.pool.lifecycle.quarantine import CrashQuarantine
from orchestrator.pool.lifecycle.replica_set import ReplicaSet
from orchestrator.pool.policy import PoolPolicy
from orchestrator.pool.replica import Replica, WorkerSpec
from orchestrator.pool.routing import BlockHashes, block_hashes, route_by_prefix
from orchestrator.pool.worker.client import Worker
from orchestrator.pool.worker.inspector import inspect_each
from orchestrator.pool.worker.launcher import Launcher
from orchestrator.pool.worker.load_options import LoadDefaults, files_of, load_request
from orchestrator.pool.worker.remote import RemoteSettings
from orchestrator.request import Prompt

log = logging.getLogger("podium.pool")

CHANGED = "as its YAML or its file has changed"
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
        self._identities = FileIdentities()
        self._states: dict[str, ModelState] = {}
        self._replicas = ReplicaSet(
            self._launcher,
            defaults.external,
            self._policy,
            remote or RemoteSettings(),
            self._changes,
        )
        self._admission = self._replicas.admission
        inspect = partial(
            inspect_each, self._launcher, defaults, memory_only=True, budget=self._admission.budget
        )
        self._facts_cache = FactsCache(self._spec, inspect)
        self._full_facts_cache = FactsCache(self._spec, partial(inspect, memory_only=False))
        self._scaling: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._launcher.stock()
        self._scaling = asyncio.create_task(self._autoscale())

    def runs_elsewhere(self, model: Model) -> bool:
        """If so, its files need not be on this machine."""
        return self._replicas.runs_elsewhere(model)

    async def close(self) -> None:
        """Unfinished requests fail with ShuttingDown."""
        self._closed = True
        if self._scaling:
            self._scaling.cancel()
            await asyncio.wait([self._scaling])
        await self._replicas.close()
        await self._facts_cache.close()
        await self._full_facts_cache.close()
        await self._launcher.close()

    @contextmanager
    def admit(self, model: Model, num_choices: int = 1) -> Iterator[None]:
        """A place in the model's queue, for a whole request with all of its retries."""
        state = self.follow_model(model)
        seconds = math.ceil(state.backoff.seconds_left(clock.now()))
        if seconds and not any(replica.is_serving for replica in self._replicas.open(state.spec)):
            raise BackingOff(
                f"{model.name!r} has crashed {state.backoff.crashes} times in a row, and will be "
                f"tried again in {seconds} s. {state.backoff.last_cause}",
                retry_after=seconds,
            )
        key = current_caller().key_name
        with state.queue.place(model.name, key, num_choices, self._policy.max_queue):
            state.num_queued += num_choices
            try:
                yield
            finally:
                state.num_queued -= num_choices

    def note_answered(self, model: Model) -> None:
        self._states[model.name].backoff.note_success()

    def quarantine(self, model: Model) -> CrashQuarantine:
        return self._states[model.name].quarantine

    def is_serving(self, name: str) -> bool:
        return any(replica.is_serving for replica in self._replicas.named(name))

    def may_isolate(self, model: Model) -> bool:
        """After a first death. Not if that would stall the requests of another replica."""
        state = self._states[model.name]
        is_busy = any(one.is_serving and one.leases for one in self._replicas.open(state.spec))
        return not is_busy or bool(state.quarantine.num_suspects)

    @asynccontextmanager
    async def lease(
        self, model: Model, *, alone: bool = False, prompt: Prompt = ""
    ) -> AsyncIterator[Worker]:
        """A worker of the model, started if need be. A load that has room goes on without it."""
        state = self._states.get(model.name) or self.follow_model(model)
        hashes = block_hashes(prompt) if model.config.replicas.most > 1 else ()
        serial = current_caller().serial
        async with state.quarantine.take(alone=alone):
            for tries_left in reversed(range(len(model.config.worker) or 1)):
                replica = await self._acquire(model, state, hashes)
                replica.callers.append(serial)
                try:
                    await self._until_settled(replica)
                    if replica.failure and tries_left:
                        continue  # another address may answer
                    if replica.failure:
                        raise copy.copy(replica.failure)  # each request gets its own traceback
                    if replica.worker is None or replica.state != "ready":
                        raise WorkerDied("The worker ended as soon as it had loaded.")
                    state.in_use = state.in_use or not replica.dismissed
                    yield replica.worker
                    return
                finally:
                    replica.callers.remove(serial)
                    self._release(replica, state)

    def follow(self, find: Callable[[str], Model]) -> None:
        """Unloads the workers whose YAML has changed or gone, once their requests have finished."""
        for replica in self._replicas:
            try:
                self.follow_model(find(replica.spec.name))
            except PodiumError:
                replica.dismiss("as it is no longer served")
                self._states[replica.spec.name].in_use = False
        self._changes.announce()

    async def unload(self, name: str, *, force: bool = False) -> bool:
        """Waits for its workers to exit. False if it was not loaded.

        Its requests finish first. With `force`, they lose their worker as if it had died.
        """
        unloading = self._replicas.named(name)
        for replica in unloading:
            replica.dismiss("on request")
            if force and self._replicas.stop_now(replica):
                log.info("%s: stopped on request", name)
        if state := self._states.get(name):
            state.in_use = False
        self._changes.announce()
        await self._changes.until(lambda: set(unloading).isdisjoint(self._replicas))
        return bool(unloading)

    def keep_alive(self, name: str, seconds: float) -> None:
        """Sets for how long a loaded model may be idle. Its next load has the policy's again."""
        for replica in self._replicas.named(name):
            replica.keep_alive_seconds = seconds
        self._changes.announce()

    def seconds_to_unload(self) -> dict[str, float]:
        """For each model that is loaded and not yet leaving. It may be infinite."""
        return {
            one.spec.name: self._states[one.spec.name].seconds_to_unload(one, self._policy)
            for one in self._replicas
            if one.state == "ready" and one.is_open
        }

    async def raise_context(self, model: Model, context_size: int) -> None:
        """Has the model's next request find so much context, or as much as it was trained on.

        Nothing changes if it has that already, if the worker chooses the size, or if it cannot fit.
        """
        state = self.follow_model(model)
        present = pb.LoadRequest.FromString(state.spec.load_request).context_size
        if not 0 < present < context_size or self.runs_elsewhere(model):
            return
        size = context_size
        if (known := (await self.full_facts([model]))[0]) and known.trained_context_size:
            size = min(size, known.trained_context_size)
        if not present < size < state.unfit_context:
            return
        larger = replace(model, config=model.config.model_copy(update={"context_size": size}))
        if isinstance((await self.inspect([larger]))[0], PodiumError):
            state.unfit_context = size
        elif size > state.least_context:
            log.info("%s: a request has raised the context to %d tokens", model.name, size)
            state.least_context = size
            self.follow_model(model)
            self._changes.announce()

    async def inspect(self, models: Sequence[Model]) -> list[pb.ModelFacts | PodiumError]:
        outcomes = inspect_each(
            self._launcher, self._defaults, models, memory_only=False, budget=self._admission.budget
        )
        return [outcome async for outcome in outcomes]

    async def known_facts(self, models: Sequence[Model]) -> list[pb.ModelFacts | None]:
        """Capabilities, context size and memory, as far as they can be had at once."""
        for replica in self._replicas:
            if replica.facts:
                self._facts_cache.note(replica.spec, replica.facts)
        return await self._facts_cache.facts(models)

    async def full_facts(self, models: Sequence[Model]) -> list[pb.ModelFacts | None]:
        """With the vocabulary and the templates. It waits for them, but loads no model."""
        for replica in self._replicas:
            if replica.worker and replica.worker.is_loaded:
                self._full_facts_cache.note(replica.spec, replica.worker.facts)
        return await self._full_facts_cache.facts(models, wait_seconds=None)

    @property
    def defaults(self) -> LoadDefaults:
        return self._defaults

    @property
    def backends(self) -> list[BackendEntry]:
        return [*BACKENDS, *self._defaults.external]

    async def statuses(self) -> list[WorkerStatus]:
        return await asyncio.gather(*map(status_of, self._replicas))

    def counts(self) -> list[ModelCounts]:
        return [
            ModelCounts(name, state.num_queued, state.num_loads, state.num_crashes)
            for name, state in self._states.items()
        ]

    def _spec(self, model: Model) -> WorkerSpec:
        request, config = load_request(model, self._defaults), model.config
        if request.context_size > 0 and (state := self._states.get(model.name)):
            request.context_size = max(request.context_size, state.least_context)
        paths = {*files_of(request), request.reference_voice} - {""}
        if self.runs_elsewhere(model) and not config.worker:  # nodes download to a shared folder
            paths -= {str(model.folder / file.filename) for file in model.downloads}
        files = tuple(self._identities.of(Path(path)) for path in sorted(paths))
        place = (config.worker, config.gpus)
        return WorkerSpec(model.name, config.backend, request.SerializeToString(), files, place)

    def follow_model(self, model: Model) -> ModelState:
        spec = self._spec(model)
        state = self._states.setdefault(model.name, ModelState(spec, model))
        state.model = model
        if state.spec != spec:
            state.spec = spec
            state.in_use = False
            state.backoff.note_success()  # the edit may be the cure
        for replica in self._replicas.named(model.name):
            replica.pinned = model.config.pinned
            if replica.spec != spec:
                replica.dismiss(CHANGED)
        return state

    async def _acquire(self, model: Model, state: ModelState, hashes: BlockHashes) -> Replica:
        spec = self._spec(model)
        while True:
            if self._closed:
                raise ShuttingDown("The server is stopping. Try again.", retry_after=RETRY_SECONDS)
            replicas = self._replicas.open(spec)
            if serving := [replica for replica in replicas if replica.is_serving]:
                trusted = [one for one in serving if not state.suspects(one, clock.now())]
                replica = route_by_prefix(trusted or serving, hashes)
            else:
                replica = replicas[0] if replicas else self._replicas.start(spec, model, state)
            if not replica.paused:
                replica.leases += 1
                replica.had_leases = True
                state.last_used = clock.now()
                replica.prefixes.note(hashes)
                self._changes.announce()
                return replica
            await self._changes.next()

    async def _until_settled(self, replica: Replica) -> None:
        await self._changes.until(lambda: replica.state in ("ready", "stopping"))

    def _release(self, replica: Replica, state: ModelState) -> None:
        replica.leases -= 1
        replica.last_used = state.last_used = clock.now()
        if replica.spec != state.spec and not replica.leases:
            replica.dismiss(CHANGED)
        self._changes.announce()

    async def _autoscale(self) -> None:
        while True:
            await asyncio.sleep(SCALE_SECONDS)
            for state in self._states.values():
                with suppress(PodiumError):  # its next request is told
                    self._replicas.scale(state)
