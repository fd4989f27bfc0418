"""Starts workers, and keeps an empty spare so that a load need not wait for Python."""

import asyncio
import contextlib

from backends.registry import BACKENDS, BackendEntry
from orchestrator.errors import LoadFailed
from orchestrator.pool.worker.client import Worker
from orchestrator.pool.worker.endpoint import Endpoint
from orchestrator.pool.worker.process import WorkerProcess

SPARE_BACKEND = BACKENDS[0]
# Starting Python takes a core for half a second, which the first reply of a load needs more.
SPARE_DELAY_SECONDS = 2


class Launcher:
    def __init__(self) -> None:
        self._spare: WorkerProcess | None = None
        self._starting_spare: asyncio.Task[None] | None = None

    def stock(self, after_seconds: float = 0) -> None:
        self._starting_spare = asyncio.create_task(self._start_spare(after_seconds))

    async def launch(self, backend: BackendEntry, model: str) -> Worker:
        process = None
        if backend is SPARE_BACKEND and self._spare:
            process, self._spare = self._spare, None
            self.stock(SPARE_DELAY_SECONDS)
        if process is None or process.ended.done():
            process = await WorkerProcess.start(backend)
        process.label = f"{model} ({backend.name})"
        return Worker(backend.name, process, Endpoint(f"unix:{process.socket}"))

    async def close(self) -> None:
        if self._starting_spare:
            self._starting_spare.cancel()
            await asyncio.wait([self._starting_spare])
        if self._spare:
            await self._spare.stop()

    async def _start_spare(self, after_seconds: float) -> None:
        await asyncio.sleep(after_seconds)
        with contextlib.suppress(LoadFailed):  # the first load will say what is wrong
            self._spare = await WorkerProcess.start(SPARE_BACKEND)
