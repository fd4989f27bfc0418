"""Starts workers, and keeps an empty one in reserve so that a load need not wait for Python."""

import asyncio
import contextlib

from backends.registry import BACKENDS, BackendEntry
from orchestrator.errors import LoadFailed
from orchestrator.pool.worker.client import Worker
from orchestrator.pool.worker.endpoint import Endpoint
from orchestrator.pool.worker.process import WorkerProcess

RESERVED = BACKENDS[0]
# Starting Python takes a core for half a second, which the first reply of a load needs more.
RESTOCK_SECONDS = 2


class Launcher:
    def __init__(self) -> None:
        self._reserve: WorkerProcess | None = None
        self._stocking: asyncio.Task[None] | None = None

    def stock(self, after_seconds: float = 0) -> None:
        self._stocking = asyncio.create_task(self._stock(after_seconds))

    async def launch(self, backend: BackendEntry, model: str) -> Worker:
        process = None
        if backend is RESERVED and self._reserve:
            process, self._reserve = self._reserve, None
            self.stock(RESTOCK_SECONDS)
        if process is None or process.ended.done():
            process = await WorkerProcess.start(backend)
        process.label = f"{model} ({backend.name})"
        return Worker(backend.name, process, Endpoint(f"unix:{process.socket}"))

    async def close(self) -> None:
        if self._stocking:
            self._stocking.cancel()
            await asyncio.wait([self._stocking])
        if self._reserve:
            await self._reserve.stop()

    async def _stock(self, after_seconds: float) -> None:
        await asyncio.sleep(after_seconds)
        with contextlib.suppress(LoadFailed):  # the first load will say what is wrong
            self._reserve = await WorkerProcess.start(RESERVED)
