"""The watchdog, which ends a worker that hangs and leaves alone one that is only slow."""

import asyncio
from collections.abc import Callable

from orchestrator.errors import PodiumError
from orchestrator.pool import clock
from orchestrator.pool.worker.client import Worker
from orchestrator.pool.worker.process import ResourceUsage

CHECKS_PER_LIMIT = 10


async def watch(worker: Worker, is_wanted: Callable[[], bool], hang_seconds: float) -> None:
    """Runs until it has ended the worker. `is_wanted` says whether anyone is waiting for it."""
    last_progress: object = None
    last_change = clock.now()
    while clock.now() - last_change < hang_seconds:
        await asyncio.sleep(hang_seconds / CHECKS_PER_LIMIT)
        # Clients may give up before the limit, and must not reset it by that.
        is_watched = is_wanted() or (worker.is_loaded and last_progress is not None)
        progress = await _progress_marker(worker, hang_seconds) if is_watched else None
        if progress is None or progress != last_progress:
            last_progress, last_change = progress, clock.now()
    await worker.stop(f"The worker made no progress for {hang_seconds:g} seconds, and was ended.")


async def _progress_marker(worker: Worker, hang_seconds: float) -> object:
    """A value that changes for as long as work gets done, or None if there is none to do."""
    try:
        status = await worker.status(hang_seconds / CHECKS_PER_LIMIT)
    except PodiumError:
        status = None
    if not worker.is_loaded:
        # An import or a slow disk advances no counter, but takes CPU time or fills memory.
        use = worker.process.usage()
        if status and worker.process.node:
            use = ResourceUsage(status.cpu_seconds, status.resident_bytes)
        return status and status.progress, int(use.cpu_seconds * 4), use.resident_bytes // 2**20
    if status is None:
        return "no answer"
    return status.progress if status.running or status.waiting else None
