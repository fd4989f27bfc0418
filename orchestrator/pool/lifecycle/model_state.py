"""The per-model state that outlives workers, and the status reports for `ps` and metrics."""

import math
from contextlib import suppress
from dataclasses import dataclass, field

from backends.protocol import worker_pb2 as pb
from orchestrator.config.catalog import Model
from orchestrator.errors import PodiumError
from orchestrator.pool import clock
from orchestrator.pool.capacity.queue_limit import RequestQueue
from orchestrator.pool.capacity.scaling import Autoscaler
from orchestrator.pool.lifecycle.backoff import Backoff
from orchestrator.pool.lifecycle.quarantine import CrashQuarantine
from orchestrator.pool.policy import PoolPolicy
from orchestrator.pool.replica import Replica, State, WorkerSpec, footprint_of
from orchestrator.pool.worker.process import ResourceUsage

STATUS_SECONDS = 0.5
SUSPECT_SECONDS = 60  # as long as Ray takes by default to give up on a silent node


@dataclass
class ModelState:
    spec: WorkerSpec  # as the YAML is now
    model: Model
    in_use: bool = False  # since its last request, nothing has unloaded it
    scaler: Autoscaler = field(default_factory=Autoscaler)
    failed_at: dict[str, float] = field(default_factory=dict)  # by the address of its worker
    lost_at: dict[str, float] = field(default_factory=dict)  # when a worker died, by its node
    last_used: float = 0  # on any replica
    last_backend: str | None = None  # the backend that loaded it last
    backoff: Backoff = field(default_factory=Backoff)
    quarantine: CrashQuarantine = field(default_factory=CrashQuarantine)
    num_queued: int = 0
    num_loads: int = 0
    num_crashes: int = 0
    queue: RequestQueue = field(default_factory=RequestQueue)
    least_context: int = 0  # what a request has raised a set context size to, until it is unloaded
    unfit_context: float = math.inf  # the smallest such size for which there was no memory

    def seconds_to_unload(self, replica: Replica, policy: PoolPolicy) -> float:
        """If no further request comes. One that is at work counts as ending now."""
        last_used = max(replica.last_used, self.last_used)
        idle_seconds = 0 if replica.leases else clock.now() - last_used
        return max(0, replica.idle_limit(policy) - idle_seconds)

    def suspects(self, replica: Replica, now: float) -> bool:
        """Its neighbour has just died, so its node may be gone though Ray has yet to say so."""
        node = replica.worker.process.node if replica.worker else None
        lost_at = self.lost_at.get(node or "")
        return lost_at is not None and replica.started < lost_at > now - SUSPECT_SECONDS


@dataclass(frozen=True)
class WorkerStatus:
    name: str
    state: State
    backend: str | None
    node: str | None  # None is the controller's machine
    pid: int | None
    pinned: bool
    resident_bytes: int
    mapped_bytes: int  # of those, what the system counts as available, since files back it
    estimated_bytes: int
    gpu_bytes: int
    running: int
    waiting: int  # in the worker or for it
    cached_tokens: int
    cache_tokens: int
    generated_tokens: int  # since it was loaded
    idle_seconds: float
    context_size: int = 0
    placement: str = ""  # which layers and experts lie where
    model_bytes: int = 0  # its weights, cache and working buffers, on all devices
    fetched_bytes: int = 0  # while it is fetching
    fetch_total_bytes: int = 0  # 0 until it knows which files it lacks


@dataclass(frozen=True)
class ModelCounts:
    name: str
    queued: int  # choices that are running or waiting
    loads: int
    crashes: int


async def status_of(replica: Replica) -> WorkerStatus:
    worker, status = replica.worker, pb.StatusReply(waiting=replica.leases)
    if worker and replica.state == "ready":
        with suppress(PodiumError):
            status = await worker.status(STATUS_SECONDS)
    remote = worker if worker and worker.process.node else None
    facts = worker.facts if worker else pb.ModelFacts()
    memory = status.memory if status.HasField("memory") else facts.memory
    footprint = footprint_of(memory) if remote else replica.footprint
    usage = worker.process.usage() if worker else ResourceUsage()
    return WorkerStatus(
        name=replica.spec.name,
        state=replica.state,
        backend=worker.backend if worker else None,
        node=worker.process.node if worker else replica.address or None,
        pid=worker.process.pid if worker else None,
        pinned=replica.pinned,
        resident_bytes=usage.resident_bytes or status.resident_bytes,
        mapped_bytes=usage.resident_bytes - usage.private_bytes,
        estimated_bytes=footprint.ram_bytes,
        gpu_bytes=footprint.gpu_bytes,
        running=status.running,
        waiting=status.waiting,
        cached_tokens=status.cached_tokens,
        cache_tokens=memory.cache_tokens,
        generated_tokens=worker.num_generated if worker else 0,
        idle_seconds=0 if replica.leases else clock.now() - replica.last_used,
        context_size=facts.context_size,
        placement=memory.placement,
        model_bytes=memory.weights_bytes + memory.cache_bytes + memory.compute_bytes,
        fetched_bytes=replica.fetch_progress.done_bytes,
        fetch_total_bytes=replica.fetch_progress.total_bytes,
    )
