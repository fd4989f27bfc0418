"""The compute thread, and the bridge between it and the event loop."""

import asyncio
import logging
import os
import queue
import threading
import time
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future
from typing import Protocol, TypeVar

from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import FatalError, WorkerError
from backends.text.generation import Generation
from backends.text.pacing import Pacer

log = logging.getLogger(__name__)

T = TypeVar("T")


class Engine(Protocol):
    """Only the compute thread calls it, except for `status`."""

    def add(self, generation: Generation) -> None: ...

    def has_work(self) -> bool: ...

    def step(self) -> list[Generation]:
        """Do a bounded piece of work, drop what is over, and return what has news."""

    def status(self) -> pb.StatusReply: ...


class ComputeLoop:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._arrivals: queue.SimpleQueue[Generation | Callable[[], None]] = queue.SimpleQueue()
        self._listeners: dict[Generation, asyncio.Event] = {}
        self._thread: threading.Thread | None = None
        self._steps = 0
        self._pacer = Pacer()

    def status(self) -> pb.StatusReply:
        status = self._engine.status()
        status.progress += self._steps
        status.waiting += self._arrivals.qsize()
        status.generations.extend(
            one.timing.progress(one.serial, len(one.tokens)) for one in self._listeners
        )
        return status

    async def stream(self, generation: Generation) -> AsyncGenerator[pb.GenerateReply]:
        news = self._listeners[generation] = asyncio.Event()
        try:
            self._submit(generation)
            yield pb.GenerateReply(accepted=pb.Accepted())
            while True:
                # Read before draining: the last token is queued before the outcome is set.
                outcome = generation.outcome
                if generation.unsent:
                    yield _drain(generation)
                if isinstance(outcome, WorkerError):
                    raise outcome
                if outcome is not None:
                    yield pb.GenerateReply(finished=pb.Finished(reason=outcome))
                    return
                await news.wait()
                news.clear()
        finally:
            generation.cancelled = True
            del self._listeners[generation]

    async def call(self, function: Callable[[], T]) -> T:
        """Runs it on the compute thread, between two steps."""
        result: Future[T] = Future()

        def run() -> None:
            if result.set_running_or_notify_cancel():
                result.set_result(function())

        self._submit(run)
        return await asyncio.wrap_future(result)

    def _submit(self, arrival: Generation | Callable[[], None]) -> None:
        if self._thread is None:
            loop = asyncio.get_running_loop()
            self._thread = threading.Thread(target=self._run, args=(loop,), daemon=True)
            self._thread.start()
        self._arrivals.put(arrival)

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            while True:
                while not (self._engine.has_work() and self._arrivals.empty()):
                    if callable(arrival := self._arrivals.get()):
                        arrival()
                    else:
                        self._engine.add(arrival)
                started = time.monotonic()
                advanced = self._engine.step()
                self._steps += 1
                if due := self._pacer.due(advanced, started, time.monotonic()):
                    loop.call_soon_threadsafe(self._wake, due)
        except FatalError as error:
            log.error("%s", error)
            os._exit(1)
        except BaseException:
            # Without this thread every request would wait for ever. A dead worker is replaced.
            log.exception("The compute thread failed")
            os._exit(1)

    def _wake(self, generations: list[Generation]) -> None:
        for generation in generations:
            if news := self._listeners.get(generation):
                news.set()


def _drain(generation: Generation) -> pb.GenerateReply:
    tokens = [generation.unsent.popleft() for _ in range(len(generation.unsent))]
    cached = generation.num_cached_tokens or 0
    reply = pb.GenerateReply(tokens=pb.Tokens(tokens=tokens, cached_prompt_tokens=cached))
    generation.timing.report(reply.tokens)
    return reply
