"""Admission control: finds memory for a model by evicting others or waiting, or refuses it.

Loads and growing caches wait in one queue. While the first waits for the requests of a model that
was there before it, free memory is of no use to it, and later ones may take that. Once it waits
only for those, nobody else passes it.
"""

import asyncio
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from backends.protocol import worker_pb2 as pb
from orchestrator.errors import NoCapacity
from orchestrator.pool import clock
from orchestrator.pool.capacity.ledger import NOT_ENOUGH, MemoryLedger, total
from orchestrator.pool.capacity.planning import GpuPlanning
from orchestrator.pool.changes import ChangeNotifier
from orchestrator.pool.policy import MemoryFootprint, PoolPolicy
from orchestrator.pool.replica import Replica

RETRY_SECONDS = 10


class Abandoned(NoCapacity):
    """No request waits for the memory any more."""


@dataclass(eq=False)
class _Claim:
    replica: Replica
    need: MemoryFootprint
    gpu_capacity: Counter[str]
    elders: frozenset[Replica]  # those that were there when it asked
    deadline: float
    is_growth: bool
    serial: int = 0  # of the request that it is for; 0 is any of the replica's
    victims: list[Replica] = field(default_factory=list)
    is_blocked: bool = False  # free memory is of no use to it yet
    is_extended: bool = False
    refusal: NoCapacity | None = None

    @property
    def is_wanted(self) -> bool:
        return self.serial in self.replica.callers if self.serial else bool(self.replica.leases)


class MemoryAdmission:
    def __init__(
        self, policy: PoolPolicy, replicas: Collection[Replica], changes: ChangeNotifier
    ) -> None:
        self._policy = policy
        self._replicas = replicas
        self._changes = changes
        self._ledger = MemoryLedger(policy, replicas)
        self._queue: list[_Claim] = []  # growth comes first, since a load may be waiting for it
        self._paused_for: dict[Replica, list[Replica]] = {}
        self.gpu_planning = GpuPlanning(replicas, changes)

    def budget(self, name: str) -> pb.MemoryBudget:
        return self._ledger.budget(name)

    def immovable(self) -> set[Replica]:
        """The models whose memory no eviction can free."""
        return {other for other in self._replicas if other.footprint and not other.is_movable}

    async def reserve(
        self, newcomer: Replica, need: MemoryFootprint, free_gpu_bytes: int | Mapping[str, int] = 0
    ) -> None:
        """Returns once the newcomer's footprint is counted, and those it displaced have exited."""
        claim = self._claim(newcomer, need, free_gpu_bytes, is_growth=False)
        if not newcomer.is_extra:
            await self._wait_in_queue(claim)
        elif self._takes_nothing(claim, self._queue):
            newcomer.footprint = need
        else:
            raise self._refusal(claim, "No model is unloaded for a further replica.")

    async def grow(
        self,
        replica: Replica,
        need: MemoryFootprint,
        free_gpu_bytes: Mapping[str, int],
        required: bool,
        serial: int = 0,
    ) -> None:
        """As `reserve`, for a loaded model. Only growth that is `required` evicts or waits."""
        claim = self._claim(replica, need, free_gpu_bytes, is_growth=True)
        claim.serial = serial
        if not required:
            if self._ledger.shortage(replica, need, claim.gpu_capacity):
                raise self._refusal(claim, NOT_ENOUGH, retry=None)
            replica.footprint = need
            self._changes.announce()
            return
        try:
            await self._wait_in_queue(claim)
            await self._changes.until(lambda: not any(other.footprint for other in claim.victims))
        finally:
            replica.allocated = None
            self._changes.announce()

    async def take_over(self, newcomer: Replica, engine: str) -> None:
        """Claims an engine that holds one model at a time, once the previous one has left."""
        try:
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
                if holder.is_busy and not (newcomer.leases or holder.dismissed):
                    raise self.abandon(newcomer)
                self._displace(newcomer, holders)
                await self._changes.next()
        finally:
            self._displace(newcomer, [])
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

    def _claim(
        self,
        replica: Replica,
        need: MemoryFootprint,
        free_gpu_bytes: int | Mapping[str, int],
        *,
        is_growth: bool,
    ) -> _Claim:
        gpu_capacity = self._ledger.gpu_capacity(free_gpu_bytes)
        deadline = clock.now() + self._policy.room_seconds
        return _Claim(replica, need, gpu_capacity, frozenset(self._replicas), deadline, is_growth)

    async def _wait_in_queue(self, claim: _Claim) -> None:
        self._queue.append(claim)
        self._queue.sort(key=lambda one: not one.is_growth)
        try:
            self._serve_queue()
            while claim in self._queue:
                try:
                    async with asyncio.timeout_at(deadline := claim.deadline):
                        await self._changes.next()
                except TimeoutError:
                    if claim in self._queue and claim.deadline == deadline:
                        why = f"{self._policy.room_seconds:g} seconds for other models to finish."
                        raise self._refusal(claim, f"It waited {why}") from None
                self._serve_queue()
        finally:
            self._leave_queue(claim)
        if claim.refusal:
            raise claim.refusal

    def _serve_queue(self) -> None:
        """In order and in one go, so that it does not matter which of the waiters woke first."""
        ahead: list[_Claim] = []
        for claim in list(self._queue):
            try:
                if not self._advance(claim, ahead):
                    ahead.append(claim)
                    continue
            except NoCapacity as refusal:
                claim.refusal = refusal
            self._leave_queue(claim)

    def _leave_queue(self, claim: _Claim) -> None:
        with suppress(ValueError):
            self._queue.remove(claim)
            self._displace(claim.replica, [])
            self._changes.announce()

    def _advance(self, claim: _Claim, ahead: list[_Claim]) -> bool:
        """Books the memory if it can, and otherwise makes way for it as far as its turn allows."""
        replica = claim.replica
        victims = claim.victims = self._ledger.victims(replica, claim.need, claim.gpu_capacity)
        busy = [victim for victim in victims if victim.is_busy]
        may_go = claim.is_growth or self._may_pass(claim, ahead)
        if may_go and not busy:
            claim.is_blocked = False
            self._displace(replica, victims)
            if claim.is_growth:  # counted from now on, so that no newcomer takes what they leave
                replica.allocated = replica.footprint
            elif victims:
                return False
            replica.footprint = claim.need
            return True
        if not claim.is_wanted:
            raise self.abandon(replica)
        if claim.is_growth and (replica.dismissed or any(replica in one.victims for one in ahead)):
            why = "It is about to be unloaded itself, so it does not wait for other models."
            raise self._refusal(claim, why)
        if claim.is_growth or all(one.is_growth for one in ahead):
            self._lead(claim, busy)
        else:
            claim.is_blocked = True
            self._displace(replica, [])
        return False

    def _lead(self, claim: _Claim, busy: list[Replica]) -> None:
        """Waits for the busy elders first. Until they are done, all other models go on serving."""
        was_blocked, claim.is_blocked = claim.is_blocked, not claim.elders.isdisjoint(busy)
        if claim.is_blocked:
            elders = [victim for victim in claim.victims if victim in claim.elders]
            self._displace(claim.replica, [one for one in elders if one.is_busy or one.paused])
            return
        if was_blocked and busy and not claim.is_extended:  # it is not refused for having let by
            claim.deadline, claim.is_extended = clock.now() + self._policy.room_seconds, True
        self._displace(claim.replica, claim.victims)

    def _may_pass(self, claim: _Claim, ahead: list[_Claim]) -> bool:
        gives_it_back = claim.replica.is_movable and all(one.is_blocked for one in ahead)
        return not ahead or gives_it_back or self._takes_nothing(claim, ahead)

    def _takes_nothing(self, claim: _Claim, ahead: list[_Claim]) -> bool:
        """It fits now, in memory that none of those counts on."""
        free = self._ledger.free(claim.replica, claim.gpu_capacity)
        freed = total(victim.footprint for victim in {v for one in ahead for v in one.victims})
        left = (free + freed).less(total(one.need.less(one.replica.footprint) for one in ahead))
        return not (claim.need.less(free) or claim.need.less(left))

    def _displace(self, newcomer: Replica, victims: list[Replica]) -> None:
        """Unloads the idle ones. A busy one is only paused, as the newcomer may yet give up."""
        before = [(other.paused, other.dismissed) for other in self._replicas]
        self._paused_for[newcomer] = victims
        if not victims:
            del self._paused_for[newcomer]
        for other in self._replicas:
            other.paused = any(other in paused for paused in self._paused_for.values())
            if other in victims and not other.is_busy:
                other.dismiss(f"to make room for {newcomer.spec.name}")
        if before != [(other.paused, other.dismissed) for other in self._replicas]:
            self._changes.announce()

    def abandon(self, replica: Replica) -> Abandoned:
        if replica.state != "ready":  # so that a request that comes now starts a load of its own
            replica.dismiss("as its clients have left")
        return Abandoned(
            f"{replica.spec.name}: no longer waits for room, as its clients have left",
            retry_after=RETRY_SECONDS,
        )

    def _refusal(self, claim: _Claim, why: str, retry: int | None = RETRY_SECONDS) -> NoCapacity:
        return self._ledger.refusal(claim.replica, claim.need, claim.gpu_capacity, why, retry)
