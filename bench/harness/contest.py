"""Runs the servers in turns. Each workload gets new processes, so none inherits a cache."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import TypeVar

from bench.errors import BenchError
from bench.harness.servers import Server, Start
from bench.report.figures import compare
from bench.report.results import Footprint, Outcome
from bench.workloads.definitions import Measure, Round, Workload, eight_streams
from bench.workloads.texts import Texts

PODIUM = "Podium"
KERNELS_OFF = "Podium, kernels off"
TUNED_PEER = "llama-server, tuned"
WARM_UP_SCALE = 0.1

T = TypeVar("T")


def rotated(items: Sequence[T], by: int) -> list[T]:
    first = by % len(items)
    return [*items[first:], *items[:first]]


@dataclass(frozen=True)
class Contender:
    name: str
    start: Start
    measure: Measure


@dataclass(frozen=True)
class Contest:
    podium: Start
    peers: dict[str, Start]
    rounds: int
    scale: float
    seed: int
    kernels_off: Start | None = None  # it takes a turn in the first round, and is no rival

    async def run(self, workload: Workload) -> Outcome:
        outcome = Outcome(
            workload.name,
            workload.title,
            workload.unit,
            workload.target,
            workload.floor,
            against_itself=workload.against_itself is not None,
            demand=workload.demand,
        )
        try:
            await self._take_turns(workload, outcome.figures)
        except BenchError as error:
            outcome.failure = str(error)
            print(f"{workload.name} failed. {error}", file=sys.stderr)
        else:
            rivals = dict(outcome.figures)
            ours = rivals.pop(PODIUM)
            without = rivals.pop(KERNELS_OFF, None)
            against = partial(compare, lower_is_better=workload.lower_is_better)
            outcome.comparison = found = against(ours, rivals)
            if without:
                outcome.kernels_off = against(without, {found.rival: rivals[found.rival][:1]})
        return outcome

    async def footprint(self) -> Footprint:
        """Each server runs alone here: PSS would split a model file that two of them map."""
        footprint = Footprint()
        starts = []
        try:
            with _blaming(PODIUM):
                for number in range(1, self.rounds + 1):
                    async with self.podium() as server:
                        await server.settle()
                        starts.append((server.ready_seconds, server.own_resident_bytes()))
                        if number == self.rounds:
                            footprint.ready_seconds = median(seconds for seconds, _ in starts)
                            footprint.idle_controller_bytes = median(size for _, size in starts)
                            footprint.podium_bytes = await self._bytes_after_work(server)
            if TUNED_PEER in self.peers:
                with _blaming(TUNED_PEER):
                    async with self.peers[TUNED_PEER]() as server:
                        footprint.peer_bytes = await self._bytes_after_work(server)
        except BenchError as error:
            footprint.failure = str(error)
        return footprint

    async def _bytes_after_work(self, server: Server) -> int:
        await eight_streams(server, self._round("footprint", min(self.scale, 1)))
        await server.settle()
        return server.total_bytes()

    async def _take_turns(self, workload: Workload, figures: dict[str, list[float]]) -> None:
        contenders = self._contenders(workload)
        async with AsyncExitStack() as running:
            warm = {}
            for contender in [] if workload.cold else contenders:
                with _blaming(contender.name):
                    server = await running.enter_async_context(contender.start())
                    await self._warm_up(workload, contender, server)
                warm[contender.name] = server
            for number in range(self.rounds):
                taking_part = [one for one in contenders if not number or one.name != KERNELS_OFF]
                for contender in rotated(taking_part, number):
                    work = self._round(f"{workload.name} {number}", self.scale)
                    with _blaming(contender.name):
                        figure = await _turn(contender, warm.get(contender.name), work)
                    figures.setdefault(contender.name, []).append(figure)
                latest = "; ".join(f"{one.name} {figures[one.name][-1]:.4g}" for one in taking_part)
                print(f"{workload.name} {number + 1}/{self.rounds}: {latest}", file=sys.stderr)

    async def _warm_up(self, workload: Workload, contender: Contender, server: Server) -> None:
        work = self._round(f"{workload.name} warm-up", min(self.scale, WARM_UP_SCALE))
        await contender.measure(server, work)
        if workload.prepare and contender.name == PODIUM:
            await workload.prepare(server, self._round(f"{workload.name} preparation", self.scale))
        await server.settle()

    def _contenders(self, workload: Workload) -> list[Contender]:
        ours = Contender(PODIUM, self.podium, workload.measure)
        if workload.against_itself:
            name, measure = workload.against_itself
            return [ours, Contender(name, self.podium, measure)]
        peers = [Contender(name, start, workload.measure) for name, start in self.peers.items()]
        if self.kernels_off:
            peers.append(Contender(KERNELS_OFF, self.kernels_off, workload.measure))
        return [ours, *peers]

    def _round(self, name: str, scale: float) -> Round:
        return Round(Texts(f"{self.seed} {name}"), scale)


async def _turn(contender: Contender, warm: Server | None, work: Round) -> float:
    if warm:
        figure = await contender.measure(warm, work)
        await warm.settle()
        return figure
    async with contender.start() as server:
        if not server.process:
            raise BenchError("a cold start needs a server that the benchmark starts itself")
        # A server that is timed from its process start must get no rest off the clock.
        if not server.loading_seconds:
            await server.settle()
        return await contender.measure(server, work)


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except BenchError as error:
        raise BenchError(f"{name}: {error}") from None
