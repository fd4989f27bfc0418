"""Stops blocking work from another thread, also while it waits for a host that says nothing.

The work finds its `Cancellation` in a context variable, so the steps of an install need not pass
it along.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Result = TypeVar("Result")


class Cancelled(Exception):
    """Not a GalleryError, which some steps pass over."""


class Cancellation:
    def __init__(self) -> None:
        self.pause_reason = ""  # while the work is in `pause`
        self._cancelled = threading.Event()
        self._lock = threading.Lock()
        self._interrupts: list[Callable[[], object]] = []

    @property
    def is_cancelled(self) -> bool:
        return self._cancelled.is_set()

    def cancel(self) -> None:
        with self._lock:
            self._cancelled.set()
            for interrupt in self._interrupts:
                interrupt()

    def check(self) -> None:
        if self.is_cancelled:
            raise Cancelled

    def start(self, work: Callable[[], Result]) -> Future[Result]:
        """On a thread of its own, which takes no place in a pool and delays no exit."""
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            _current.set(self)
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, name="gallery", daemon=True).start()
        return future

    def wait_for(self, future: Future[Result]) -> Result:
        """For a call that nothing can interrupt. A cancel leaves it to end by itself."""
        over = threading.Event()
        future.add_done_callback(lambda _: over.set())
        with self.interrupting(over.set):
            over.wait()
        return future.result()

    def pause(self, seconds: float, reason: str = "") -> None:
        self.pause_reason = reason
        self._cancelled.wait(seconds)
        self.pause_reason = ""
        self.check()

    @contextmanager
    def interrupting(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """A cancel calls `interrupt`, and the block then raises Cancelled however it ends."""
        with self._lock:
            self.check()
            self._interrupts.append(interrupt)
        try:
            yield
        finally:
            with self._lock:
                self._interrupts.remove(interrupt)
            self.check()


_current: ContextVar[Cancellation] = ContextVar("cancellation")


def current_cancellation() -> Cancellation:
    """For work that none has started, one that nobody else holds."""
    return started_by() or Cancellation()


def started_by() -> Cancellation | None:
    return _current.get(None)
