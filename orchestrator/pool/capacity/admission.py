"""Admission control: finds memory for a model by evicting others or waiting, or refuses it."""

import asyncio
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from backends.machine import available_memory
from backends.protocol import worker_pb2 as pb
from backends.protocol.memory import ANY_GPU
from orchestrator.errors import NoCapacity
from orchestrator.pool.capacity.eviction import EvictionCandidate, choose_evictions
from orchestrator.pool.capacity.planning import GpuPlanning
from orchestrator.pool.changes import ChangeNotifier
from orchestrator.pool.policy import WORKER_OVERHEAD_BYTES, MemoryFootprint, PoolPolicy
from orchestrator.pool.replica import Replica

RETRY_SECONDS = 10
NOT_ENOUGH = "Unloading every model that is not pinned would not be enough."


class MemoryAdmission:
    def __init__(
        self, policy: PoolPolicy, replicas: Collection[Replica], changes: ChangeNotifier
    ) -> None:
        self._policy = policy
        self._replicas = replicas
        self._changes = changes
        self._queue = asyncio.Lock()
        self._waiting: dict[Replica, MemoryFootprint] = {}  # what those in the queue need
        self.gpu_planning = GpuPlanning(replicas, changes)

    def budget(self, name: str) -> pb.MemoryBudget:
        """The memory that evictions could give a model, so that it is not shrunk needlessly."""
        others = [other for other in self._replicas if other.footprint]
        movable = [other for other in others if other.is_movable or other.spec.name == name]
        ram_bytes = self._free_ram(others) + sum(other.footprint.ram_bytes for other in movable)
        return pb.MemoryBudget(
            ram_bytes=max(0, ram_bytes - WORKER_OVERHEAD_BYTES),
            reclaimable_bytes=_total(other.held for other in movable).by_gpu,
        )

    def immovable(self) -> set[Replica]:
        """The models whose memory no eviction can free."""
        return {other for other in self._replicas if other.footprint and not other.is_movable}

    async def reserve(
        self, newcomer: Replica, need: MemoryFootprint, free_gpu_bytes: int | Mapping[str, int] = 0
    ) -> None:
        """Returns once the newcomer's footprint is counted, and those it displaced have exited."""
        gpu_capacity = self._gpu_capacity(free_gpu_bytes)
        if self._fits_beside_queue(newcomer, need, gpu_capacity):
            newcomer.footprint = need
            return
        if newcomer.is_extra:
            why = "No model is unloaded for a further replica."
            raise self._refusal(newcomer, need, gpu_capacity, why, RETRY_SECONDS)
        self._waiting[newcomer] = need
        try:
            async with asyncio.timeout(self._policy.room_seconds), self._queue:
                await self._evict_for(newcomer, need, gpu_capacity)
                newcomer.footprint = need
        except TimeoutError:
            raise self._refusal(
                newcomer, need, gpu_capacity, self._timeout_reason, RETRY_SECONDS
            ) from None
        finally:
            del self._waiting[newcomer]

    async def grow(
        self,
        replica: Replica,
        need: MemoryFootprint,
        free_gpu_bytes: Mapping[str, int],
        required: bool,
    ) -> None:
        """As `reserve`, for a loaded model. It passes the queue, which may be waiting for it."""
        gpu_capacity = self._gpu_capacity(free_gpu_bytes)
        others = {_as_candidate(other): other for other in self._others(replica)}
        shortage = self._shortage(replica, need, gpu_capacity)
        victims = choose_evictions(others if required else (), shortage)
        if victims is None:
            raise self._refusal(replica, need, gpu_capacity, NOT_ENOUGH, None)
        if any(victim.busy for victim in victims) and not replica.is_serving:
            why = "It is about to be unloaded itself, so it does not wait for other models."
            raise self._refusal(replica, need, gpu_capacity, why, RETRY_SECONDS)
        leaving = [others[victim] for victim in victims]
        for other in leaving:
            other.dismiss(f"to make room for {replica.spec.name}")
        # Counted from now on, so that no newcomer takes what they leave.
        replica.allocated, replica.footprint = replica.footprint, need
        self._changes.announce()

        def have_left() -> bool:
            return not any(other.footprint for other in leaving)

        with suppress(TimeoutError):
            async with asyncio.timeout(self._policy.room_seconds):
                await self._changes.until(lambda: have_left() or not replica.leases)
        before, replica.allocated = replica.allocated, None
        if not have_left():
            replica.footprint = before
            raise self._refusal(replica, need, gpu_capacity, self._timeout_reason, RETRY_SECONDS)

    async def take_over(self, newcomer: Replica, engine: str) -> None:
        """Claims an engine that holds one model at a time, once the previous one has left."""
        while holders := [other for other in self._replicas if other.holds == engine]:
            (holder,) = holders
            if newcomer.is_extra and not holder.dismissed:
                raise NoCapacity(
                    f"{engine} holds one model at a time, and has {holder.spec.name!r}."
                )
            if holder.pinned and not holder.dismissed:
                raise NoCapacity(
                    f"{engine} holds one model at a time, and {holder.spec.name!r} is "
                    f"pinned there. Unpin it, or name another for {newcomer.spec.name!r}."
                )
            if not holder.dismissed:
                holder.dismiss(f"to make room for {newcomer.spec.name}")
                self._changes.announce()
            await self._changes.next()
        newcomer.holds = engine

    async def evict_one(self, newcomer: Replica, candidates: Iterable[Replica]) -> bool:
        """Evicts the least recently used idle candidate, and waits for it. False if none is."""
        idle = [
            other
            for other in candidates
            if other.state == "ready" and not (other.leases or other.pinned)
        ]
        if newcomer.is_extra or not idle:
            return False
        victim = min(idle, key=lambda other: other.last_used)
        victim.dismiss(f"to make room for {newcomer.spec.name}")
        self._changes.announce()
        await self._changes.until(lambda: victim not in self._replicas)
        return True

    def _fits_beside_queue(
        self, newcomer: Replica, need: MemoryFootprint, gpu_capacity: Counter[str]
    ) -> bool:
        """It fits now, and takes nothing that a waiting model counts on."""
        free = self._free(newcomer, gpu_capacity)
        freed = _total(other.footprint for other in self._replicas if other.paused)
        left = (free + freed).less(_total(self._waiting.values()))
        return not (need.less(free) or need.less(left))

    async def _evict_for(
        self, newcomer: Replica, need: MemoryFootprint, gpu_capacity: Counter[str]
    ) -> None:
        try:
            while shortage := self._shortage(newcomer, need, gpu_capacity):
                others = {_as_candidate(other): other for other in self._others(newcomer)}
                victims = choose_evictions(others, shortage)
                if victims is None:
                    raise self._refusal(newcomer, need, gpu_capacity, NOT_ENOUGH, None)
                for candidate, other in others.items():
                    other.paused = candidate in victims
                    if other.paused and not candidate.busy:
                        other.dismiss(f"to make room for {newcomer.spec.name}")
                self._changes.announce()
                await self._until_others_change(newcomer)
        finally:
            for other in self._replicas:
                other.paused = False
            self._changes.announce()

    async def _until_others_change(self, newcomer: Replica) -> None:
        def snapshot() -> object:
            return [(other, _is_busy(other)) for other in self._others(newcomer)]

        before = snapshot()
        await self._changes.until(lambda: snapshot() != before)

    def _others(self, newcomer: Replica) -> list[Replica]:
        return [other for other in self._replicas if other.footprint and other is not newcomer]

    @property
    def _timeout_reason(self) -> str:
        return f"It waited {self._policy.room_seconds:g} seconds for other models to finish."

    def _gpu_capacity(self, free: int | Mapping[str, int]) -> Counter[str]:
        """`free` was measured by the worker, and before anything was unloaded for it."""
        capacity = Counter({ANY_GPU: free} if isinstance(free, int) else free)
        for other in self._replicas:
            if other.state in ("ready", "stopping"):
                capacity.update(other.held.by_gpu)
        return capacity

    def _shortage(
        self, newcomer: Replica, need: MemoryFootprint, gpu_capacity: Counter[str]
    ) -> MemoryFootprint:
        return need.less(self._free(newcomer, gpu_capacity))

    def _free(self, newcomer: Replica, gpu_capacity: Counter[str]) -> MemoryFootprint:
        """Includes what the newcomer has already, if it is growing."""
        others, policy = self._others(newcomer), self._policy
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

    def _refusal(
        self,
        newcomer: Replica,
        need: MemoryFootprint,
        gpu_capacity: Counter[str],
        why: str,
        retry: int | None,
    ) -> NoCapacity:
        free = self._free(newcomer, gpu_capacity)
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
        loaded = ", ".join(map(_describe, self._others(newcomer))) or "none"
        message = f"There is no room for {newcomer.spec.name!r}: {lack}. {why} Loaded: {loaded}."
        return NoCapacity(f"{message} {advice}", retry_after=retry, keys=keys)


def _total(footprints: Iterable[MemoryFootprint]) -> MemoryFootprint:
    return sum(footprints, MemoryFootprint())


def _is_busy(replica: Replica) -> bool:
    return bool(replica.leases) or replica.state == "loading"


def _as_candidate(replica: Replica) -> EvictionCandidate:
    leaving = not replica.is_open and not replica.leases
    return EvictionCandidate(
        replica.spec.name,
        replica.footprint,
        replica.last_used,
        busy=_is_busy(replica),
        pinned=not replica.is_movable,
        leaving=leaving,
    )


def _not_yet_counted(replica: Replica) -> int:
    """The system counts mapped weights as free, and a model that is loading as small."""
    own = replica.worker.process.usage().private_bytes if replica.worker else 0
    if replica.state == "ready":  # the driver holds these, outside the process
        own += replica.held.unified_bytes
    return max(0, replica.footprint.ram_bytes - own)


def _describe(replica: Replica) -> str:
    status = "pinned" if replica.pinned else "busy" if _is_busy(replica) else "idle"
    on_gpus = "".join(f", {_size(n)} on {gpu}" for gpu, n in replica.footprint.by_gpu.items())
    return f"{replica.spec.name} ({_size(replica.footprint.ram_bytes)}{on_gpus}, {status})"


def _size(num_bytes: int) -> str:
    return f"{max(0, num_bytes) / 1e6:,.0f} MB"
