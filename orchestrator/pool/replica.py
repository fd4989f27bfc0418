"""One replica of a model, from the first request for it until its process has ended."""

import math
from dataclasses import dataclass, field
from typing import Literal

from backends.protocol import worker_pb2 as pb
from backends.protocol.memory import gpus_of, ram_bytes
from orchestrator.config.catalog import Model
from orchestrator.errors import PodiumError
from orchestrator.pool import clock
from orchestrator.pool.policy import WORKER_OVERHEAD_BYTES, MemoryFootprint, PoolPolicy
from orchestrator.pool.routing import PrefixIndex
from orchestrator.pool.worker.client import Worker

State = Literal["waiting", "fetching", "loading", "ready", "stopping"]


@dataclass(frozen=True)
class WorkerSpec:
    """The settings and files that a worker depends on. Any other edit needs no new worker."""

    name: str
    backend: str | None
    load_request: bytes
    files: tuple[object, ...]  # changes when a model file is replaced
    place: tuple[object, ...] = ()  # the keys that say where it runs


@dataclass(eq=False)
class Replica:
    """Only its supervisor writes `state`, `worker` and `failure`. Others ask with `dismiss`."""

    spec: WorkerSpec
    model: Model
    pinned: bool
    address: str = ""  # of its `podium worker`
    has_siblings: bool = False  # it was started beside another
    prefixes: PrefixIndex = field(default_factory=PrefixIndex)
    state: State = "waiting"
    worker: Worker | None = None
    facts: pb.ModelFacts | None = None  # from the memory-only inspection before its load
    failure: PodiumError | None = None
    footprint: MemoryFootprint = field(default_factory=MemoryFootprint)  # empty until admitted
    holds: str = ""  # the engine that it has to itself
    leases: int = 0
    started: float = field(default_factory=clock.now)
    last_used: float = field(default_factory=clock.now)
    paused: bool = False  # another model waits for its memory, so it takes no new request
    dismissed: str = ""  # why it is to stop once its requests have finished
    allocated: MemoryFootprint | None = None  # while it waits for the rest of its footprint
    is_scaled_down: bool = False  # it was dismissed only as fewer replicas are enough
    callers: list[int] = field(default_factory=list)  # the serial of each lease's request
    keep_alive_seconds: float | None = None  # what a request put in place of the policy's idle time
    had_leases: bool = False
    fetch_progress: pb.FetchProgress = field(default_factory=pb.FetchProgress)

    @property
    def held(self) -> MemoryFootprint:
        """Once it is loaded, the part of its footprint that it has allocated."""
        return self.allocated or self.footprint

    @property
    def is_open(self) -> bool:
        """Whether a new request may join it, now or when it is ready."""
        dead = self.state == "ready" and self.worker and self.worker.process.ended.done()
        return not (self.dismissed or dead or self.state == "stopping")

    @property
    def is_busy(self) -> bool:
        return bool(self.leases) or self.state == "loading"

    @property
    def is_extra(self) -> bool:
        """No request waits for it, so it displaces no model."""
        return self.has_siblings and not self.leases

    @property
    def is_deserted(self) -> bool:
        """Its clients have left. One that was started to replace another has had none."""
        return self.had_leases and not (self.leases or self.has_siblings)

    @property
    def is_movable(self) -> bool:
        return not self.pinned or bool(self.dismissed)

    @property
    def is_serving(self) -> bool:
        return self.state == "ready" and self.is_open and not self.paused

    @property
    def unloads_model(self) -> bool:
        """It is leaving for a reason that holds for the whole model, so none may replace it."""
        return bool(self.dismissed) and not self.is_scaled_down

    def idle_limit(self, policy: PoolPolicy) -> float:
        """For how many seconds it stays loaded with no request, which may be for ever."""
        if self.pinned:
            return math.inf
        own = self.keep_alive_seconds
        return (policy.idle_seconds or math.inf) if own is None else own

    def dismiss(self, reason: str, *, scaled_down: bool = False) -> None:
        if not self.dismissed:
            self.dismissed, self.is_scaled_down = reason, scaled_down


def footprint_of(memory: pb.MemoryEstimate) -> MemoryFootprint:
    by_gpu = {gpu.name: gpu.used_bytes for gpu in gpus_of(memory)}
    unified_bytes = sum(gpu.used_bytes for gpu in gpus_of(memory) if gpu.unified)
    in_ram = ram_bytes(memory) + WORKER_OVERHEAD_BYTES
    return MemoryFootprint(in_ram, sum(by_gpu.values()), 1, by_gpu, unified_bytes)


def free_on_gpus(memory: pb.MemoryEstimate) -> dict[str, int]:
    return {gpu.name: gpu.free_bytes for gpu in gpus_of(memory)}
