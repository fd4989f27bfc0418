"""The progress of a Fetch call, as both of its ends log it."""

import time
from collections.abc import Callable

from backends.protocol import worker_pb2 as pb

LOG_SECONDS = 10


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.{1 if size < 1e7 else 0}f} MB"


class FetchLog:
    """Writes a line at the start, now and then, and at the end. None if nothing is fetched."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._first: pb.FetchProgress | None = None
        self._started = self._last_written = 0.0

    def note(self, progress: pb.FetchProgress) -> None:
        if not progress.total_bytes:
            return
        now, total = time.monotonic(), megabytes(progress.total_bytes)
        if self._first is None:
            self._first, self._started, self._last_written = progress, now, now
            resumed = f", resuming after {megabytes(progress.done_bytes)}"
            self._write(f"fetching {total} of model files{resumed if progress.done_bytes else ''}")
        elif now - self._last_written >= LOG_SECONDS:
            self._last_written = now
            rate = (progress.done_bytes - self._first.done_bytes) / (now - self._started)
            done = megabytes(progress.done_bytes)
            self._write(f"fetched {done} of {total}, at {megabytes(max(0, rate))}/s")

    def finish(self) -> None:
        if self._first:
            total, seconds = megabytes(self._first.total_bytes), time.monotonic() - self._started
            self._write(f"fetched and verified {total} in {seconds:.1f} s")
