"""The replicas of all models: it places and starts them, and keeps their number in step."""

import asyncio
import math
from collections.abc import Iterator, Sequence
from functools import partial

from backends.registry import BACKENDS, BackendEntry, find_backend
from orchestrator.config.catalog import Model
from orchestrator.pool import clock
from orchestrator.pool.capacity.admission import MemoryAdmission
from orchestrator.pool.changes import ChangeNotifier
from orchestrator.pool.lifecycle.model_state import ModelState
from orchestrator.pool.lifecycle.supervisor import ReplicaSupervisor
from orchestrator.pool.placement.addressed import AddressPlacement
from orchestrator.pool.placement.local import LocalPlacement, Placement
from orchestrator.pool.policy import PoolPolicy
from orchestrator.pool.replica import Replica, WorkerSpec
from orchestrator.pool.worker.greedy import backends_to_try
from orchestrator.pool.worker.launcher import Launcher
from orchestrator.pool.worker.remote import RemoteSettings


class ReplicaSet:
    """A replica is in it for as long as its supervisor's task runs."""

    def __init__(
        self,
        launcher: Launcher,
        external: Sequence[BackendEntry],
        policy: PoolPolicy,
        remote: RemoteSettings,
        changes: ChangeNotifier,
    ) -> None:
        self._external = external
        self._policy = policy
        self._changes = changes
        self._supervisors: dict[Replica, asyncio.Task[None]] = {}
        self.admission = MemoryAdmission(policy, self._supervisors.keys(), changes)
        self._local = LocalPlacement(launcher, self.admission)
        self._addressed = AddressPlacement(remote, self.admission)
        self._cluster: Placement | None = None
        if remote.on_ray:
            from orchestrator.pool.placement.ray.placement import RayPlacement

            self._cluster = RayPlacement(remote, policy, self.admission)

    def __iter__(self) -> Iterator[Replica]:
        return iter(list(self._supervisors))

    def named(self, name: str) -> list[Replica]:
        return [replica for replica in self if replica.spec.name == name]

    def open(self, spec: WorkerSpec) -> list[Replica]:
        """Those that a new request may join."""
        return [replica for replica in self if replica.spec == spec and replica.is_open]

    def runs_elsewhere(self, model: Model) -> bool:
        attached = find_backend(model.config.backend or "", self._external)
        on_cluster = self._cluster is not None and attached not in self._external
        return on_cluster or bool(model.config.worker)

    def start(self, spec: WorkerSpec, model: Model, state: ModelState) -> Replica:
        backends = backends_to_try(model, state.last_backend, self._external)
        replicas = self.open(spec)
        free = [one for one in model.config.worker if one not in {r.address for r in replicas}]
        address = min(free, key=lambda one: state.failed_at.get(one, 0), default="")
        replica = Replica(spec, model, model.config.pinned, address, has_siblings=bool(replicas))
        placement_for = partial(self._placement, replica)
        supervisor = ReplicaSupervisor(
            replica, state, self._policy, placement_for, self._changes, self.admission
        )

        def forget(_: object) -> None:
            del self._supervisors[replica]
            replica.state = "stopping"  # a task that is cancelled before it starts runs no cleanup
            is_wanted = state.num_queued and not replica.failure
            if replica.spec == state.spec and not (is_wanted or self.open(spec)):
                state.least_context, state.unfit_context = 0, math.inf
            if replica.unloads_model and replica.spec == state.spec:
                state.in_use = any(other.leases for other in self.open(spec))
            self._changes.announce()

        self._supervisors[replica] = asyncio.create_task(supervisor.run(backends))
        self._supervisors[replica].add_done_callback(forget)
        return replica

    def scale(self, state: ModelState) -> None:
        """Also replaces what has died. A single local worker is left to the next request."""
        model, replicas, now = state.model, self.open(state.spec), clock.now()
        change = state.scaler.change(model.config.replicas, state.num_queued, len(replicas), now)
        for replica in sorted(replicas, key=lambda one: one.leases)[: max(0, -change)]:
            replica.dismiss("as fewer replicas are enough", scaled_down=True)
            self._changes.announce()
        is_autoscaled = model.config.replicas.most > 1 or self.runs_elsewhere(model)
        if any(one.spec == state.spec and one.unloads_model for one in self._supervisors):
            return
        if change > 0 and is_autoscaled and state.in_use and not state.backoff.seconds_left(now):
            # The first starts alone, to find the backend and the memory that the others need.
            is_proven = any(replica.is_serving for replica in replicas)
            for _ in range(change if is_proven else not replicas):
                self.start(state.spec, model, state)

    def stop_now(self, replica: Replica) -> bool:
        """Its requests lose their worker as if it had died. False if it was stopping already."""
        supervisor = self._supervisors[replica]
        return replica.state != "stopping" and not supervisor.cancelling() and supervisor.cancel()

    async def close(self) -> None:
        supervisors = list(self._supervisors.values())
        for supervisor in supervisors:
            supervisor.cancel()
        await asyncio.gather(*supervisors, return_exceptions=True)

    def _placement(self, replica: Replica, backend: BackendEntry) -> Placement:
        if replica.address:
            return self._addressed
        return self._cluster if self._cluster and backend in BACKENDS else self._local
