"""The account of memory: what is free for a model, who would have to go, and the refusal."""

import sys
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from backends.machine import available_memory
from backends.protocol import worker_pb2 as pb
from backends.protocol.memory import ANY_GPU
from orchestrator.errors import NoCapacity
from orchestrator.pool.capacity.eviction import EvictionCandidate, choose_evictions
from orchestrator.pool.policy import WORKER_OVERHEAD_BYTES, MemoryFootprint, PoolPolicy
from orchestrator.pool.replica import Replica

NOT_ENOUGH = "Unloading every model that is not pinned would not be enough."


class MemoryLedger:
    """It reads the replicas' footprints, and changes nothing."""

    def __init__(self, policy: PoolPolicy, replicas: Collection[Replica]) -> None:
        self._policy = policy
        self._replicas = replicas

    def budget(self, name: str) -> pb.MemoryBudget:
        """The memory that evictions could give a model, so that it is not shrunk needlessly."""
        others = [other for other in self._replicas if other.footprint]
        movable = [other for other in others if other.is_movable or other.spec.name == name]
        ram_bytes = self._free_ram(others) + sum(other.footprint.ram_bytes for other in movable)
        return pb.MemoryBudget(
            ram_bytes=max(0, ram_bytes - WORKER_OVERHEAD_BYTES),
            reclaimable_bytes=total(other.held for other in movable).by_gpu,
        )

    def others(self, newcomer: Replica) -> list[Replica]:
        return [other for other in self._replicas if other.footprint and other is not newcomer]

    def victims(
        self, newcomer: Replica, need: MemoryFootprint, gpu_capacity: Counter[str]
    ) -> list[Replica]:
        """The models that have to go for it. Raises if all would not be enough."""
        others = {_as_candidate(other): other for other in self.others(newcomer)}
        chosen = choose_evictions(others, self.shortage(newcomer, need, gpu_capacity))
        if chosen is None:
            raise self.refusal(newcomer, need, gpu_capacity, NOT_ENOUGH, None)
        return [others[candidate] for candidate in chosen]

    def gpu_capacity(self, free: int | Mapping[str, int]) -> Counter[str]:
        """`free` was measured by the worker, and before anything was unloaded for it."""
        capacity = Counter({ANY_GPU: free} if isinstance(free, int) else free)
        for other in self._replicas:
            if other.state in ("ready", "stopping"):
                capacity.update(other.held.by_gpu)
        return capacity

    def shortage(
        self, newcomer: Replica, need: MemoryFootprint, gpu_capacity: Counter[str]
    ) -> MemoryFootprint:
        return need.less(self.free(newcomer, gpu_capacity))

    def free(self, newcomer: Replica, gpu_capacity: Counter[str]) -> MemoryFootprint:
        """Includes what the newcomer has already, if it is growing."""
        others, policy = self.others(newcomer), self._policy
        own = newcomer.footprint.ram_bytes
        ram = self._free_ram([*others, newcomer] if own else others) + own
        gpus = gpu_capacity - sum((Counter(other.footprint.by_gpu) for other in others), Counter())
        slots = policy.max_models - len(others) if policy.max_models else sys.maxsize
        # RAM and slots may be overdrawn, and then more than the newcomer's share has to go.
        return MemoryFootprint(ram, gpus.total(), slots, gpus)

    def _free_ram(self, replicas: Iterable[Replica]) -> int:
        if limit := self._policy.max_memory_bytes:
            return limit - sum(replica.footprint.ram_bytes for replica in replicas)
        return available_memory() - sum(map(_not_yet_counted, replicas))

    def refusal(
        self,
        newcomer: Replica,
        need: MemoryFootprint,
        gpu_capacity: Counter[str],
        why: str,
        retry: int | None,
    ) -> NoCapacity:
        free = self.free(newcomer, gpu_capacity)
        shortage = need.less(free)
        keys = ["context_size", "cache_tokens"]
        if shortage.ram_bytes:
            lack = (
                f"it needs {_size(need.ram_bytes)} of memory, and {_size(free.ram_bytes)} are free"
            )
            advice = "Lower its context_size or cache_tokens, or raise --max-memory."
        elif gpu := next(iter(shortage.by_gpu), None):
            needed, left = _size(need.by_gpu[gpu]), _size(free.by_gpu.get(gpu, 0))
            lack = f"it needs {needed} on {gpu}, and {left} are free"
            advice = "Remove or lower its gpu_layers, or lower its context_size or cache_tokens."
            keys = ["gpu_layers", *keys]
        else:
            lack = f"--max-active-backends allows {self._policy.max_models} at a time"
            advice, keys = "Raise that limit.", []
        if newcomer.state == "ready":
            advice, keys = "Unload another model, or send a shorter conversation.", []
        loaded = ", ".join(map(_describe, self.others(newcomer))) or "none"
        message = f"There is no room for {newcomer.spec.name!r}: {lack}. {why} Loaded: {loaded}."
        return NoCapacity(f"{message} {advice}", retry_after=retry, keys=keys)


def total(footprints: Iterable[MemoryFootprint]) -> MemoryFootprint:
    return sum(footprints, MemoryFootprint())


def _as_candidate(replica: Replica) -> EvictionCandidate:
    return EvictionCandidate(
        replica.spec.name,
        replica.footprint,
        replica.last_used,
        busy=replica.is_busy,
        pinned=not replica.is_movable,
        leaving=not replica.is_open and not replica.leases,
        paused=replica.paused,
    )


def _not_yet_counted(replica: Replica) -> int:
    """The system counts mapped weights as free, and a model that is loading as small."""
    own = replica.worker.process.usage().private_bytes if replica.worker else 0
    if replica.state == "ready":  # the driver holds these, outside the process
        own += replica.held.unified_bytes
    return max(0, replica.footprint.ram_bytes - own)


def _describe(replica: Replica) -> str:
    status = "pinned" if replica.pinned else "busy" if replica.is_busy else "idle"
    on_gpus = "".join(f", {_size(n)} on {gpu}" for gpu, n in replica.footprint.by_gpu.items())
    return f"{replica.spec.name} ({_size(replica.footprint.ram_bytes)}{on_gpus}, {status})"


def _size(num_bytes: int) -> str:
    return f"{max(0, num_bytes) / 1e6:,.0f} MB"
