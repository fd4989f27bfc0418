"""Has a worker plan its load against GPUs whose memory holds still meanwhile."""

import asyncio
from collections.abc import Awaitable, Callable, Collection

from backends.protocol import worker_pb2 as pb
from orchestrator.pool.changes import ChangeNotifier
from orchestrator.pool.replica import Replica

MakePlan = Callable[[], Awaitable[pb.ModelFacts]]


class GpuPlanning:
    """A plan adds what the pool has booked to what the worker measures, so the two must agree."""

    def __init__(self, replicas: Collection[Replica], changes: ChangeNotifier) -> None:
        self._replicas = replicas
        self._changes = changes
        self._replanning = asyncio.Lock()

    async def plan(self, make_plan: MakePlan) -> pb.ModelFacts:
        """The plan holds until the caller next waits, so it must ask for the memory at once."""
        # A first plan may start an engine or download a model, so it holds nobody up.
        facts = await self._attempt(make_plan)
        if facts is not None and not self._replanning.locked():
            return facts
        # Later ones take turns, or a run of other loads could overtake one for ever.
        async with self._replanning:
            while (facts := await self._attempt(make_plan)) is None:
                pass
        return facts

    async def _attempt(self, make_plan: MakePlan) -> pb.ModelFacts | None:
        # While a model loads or exits, nobody can tell how much of its share it holds.
        await self._changes.until(lambda: all(one.state == "ready" for one in self._on_gpus()))
        before = self._bookings()
        facts = await make_plan()
        return facts if self._bookings() == before else None

    def _on_gpus(self) -> list[Replica]:
        return [replica for replica in self._replicas if replica.footprint.gpu_bytes]

    def _bookings(self) -> object:
        return [(one, one.state, one.held.by_gpu) for one in self._on_gpus()]
