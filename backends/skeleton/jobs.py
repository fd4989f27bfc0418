"""Runs blocking calls on one thread, so that no engine need be thread-safe.

The calls take turns step by step, by fair shares of the time that the steps take.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event
from typing import Any, Protocol, TypeVar

from backends.protocol import worker_pb2 as pb
from backends.skeleton.shares import Balances, Owner, owner_of, shares_of
from backends.skeleton.steps import Steps, steps_of


class HasCaller(Protocol):
    @property
    def caller(self) -> pb.Caller: ...


Request = TypeVar("Request", bound=HasCaller)
Reply = TypeVar("Reply")


@dataclass(eq=False)
class _Job:
    owner: Owner
    steps: Steps[Any]
    outcome: Future[Any] = field(default_factory=Future)
    step_seconds: float | None = None  # of its latest step


class Jobs:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._thread = ThreadPoolExecutor(1, "job")
        self._in_hand: dict[_Job, Event] = {}  # the event loop adds, and the thread removes
        self._balances = Balances()
        self._step_seconds = 0.0  # of the latest step, as a guess at a newcomer's

    def report(self, status: pb.StatusReply) -> None:
        if num_jobs := len(self._in_hand):
            status.running += 1
            status.waiting += num_jobs - 1
            # A step may be of any length. An engine that is stuck takes no CPU time.
            status.progress += int(time.process_time())

    async def run(self, call: Callable[[Request, Event], Reply], request: Request) -> Reply:
        cancelled = Event()
        with self._job(request, steps_of(call, request, cancelled), cancelled) as outcome:
            reply: Reply = await outcome
            return reply

    async def stream(
        self, call: Callable[[Request, Event], Iterator[Reply]], request: Request
    ) -> AsyncGenerator[Reply]:
        """Each message is a step."""
        loop, cancelled = asyncio.get_running_loop(), Event()
        replies: asyncio.Queue[Reply | None] = asyncio.Queue()

        def steps() -> Steps[None]:
            for reply in call(request, cancelled):
                loop.call_soon_threadsafe(replies.put_nowait, reply)
                yield

        with self._job(request, steps(), cancelled) as outcome:
            outcome.add_done_callback(lambda _: replies.put_nowait(None))
            while (reply := await replies.get()) is not None:
                yield reply
            await outcome

    @contextmanager
    def _job(
        self, request: HasCaller, steps: Steps[Any], cancelled: Event
    ) -> Iterator[asyncio.Future[Any]]:
        job = _Job(owner_of(request.caller), steps)
        job.outcome.set_running_or_notify_cancel()
        outcome = asyncio.wrap_future(job.outcome)
        self._in_hand[job] = cancelled
        self._thread.submit(self._work)
        try:
            yield outcome
        finally:
            cancelled.set()
            outcome.cancel()

    def _work(self) -> None:
        while jobs := self._wanted():
            job, started = self._next(jobs), self._clock()
            try:
                next(job.steps)
            except StopIteration as end:
                job.outcome.set_result(end.value)
            except BaseException as error:
                job.outcome.set_exception(error)
            self._step_seconds = job.step_seconds = self._clock() - started
            # Those that came during the step have waited for it too.
            shares = shares_of(one.owner for one in self._in_hand.copy())
            self._balances.settle(shares, {job.owner: job.step_seconds})

    def _wanted(self) -> list[_Job]:
        for job, cancelled in self._in_hand.copy().items():
            if cancelled.is_set() or job.outcome.done():
                del self._in_hand[job]
                job.steps.close()
        return list(self._in_hand.copy())

    def _next(self, jobs: list[_Job]) -> _Job:
        shares = shares_of(job.owner for job in jobs)

        def time_to_earn(job: _Job) -> float:
            seconds = self._step_seconds if job.step_seconds is None else job.step_seconds
            return self._balances.time_to_earn(job.owner, shares[job.owner], seconds)

        return min(jobs, key=time_to_earn)
