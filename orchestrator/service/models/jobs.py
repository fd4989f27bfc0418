"""Installs and removals as jobs, which run one at a time while a client asks how they are doing."""

import asyncio
import logging
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal

from gallery.errors import GalleryError
from gallery.progress import Progress
from orchestrator.errors import QueueFull, UnknownModel

log = logging.getLogger("podium.gallery")

MOST_WAITING = 100
MOST_KEPT = 1000
RETRY_SECONDS = 10


class UnknownJob(UnknownModel):
    code = "job_not_found"


class _Cancelled(Exception):
    pass


@dataclass
class Job:
    subject: str  # what was asked for
    is_removal: bool = False
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    state: Literal["waiting", "running", "completed", "failed", "cancelled"] = "waiting"
    progress: Progress | None = None
    model: str = ""  # the name that it is served under, once it is installed
    error: str = ""
    stop_asked: bool = False

    @property
    def is_over(self) -> bool:
        return self.state not in ("waiting", "running")

    def report(self, progress: Progress) -> None:
        """From the thread that does the work, which this ends if the job was cancelled."""
        self.progress = progress
        if self.stop_asked:
            raise _Cancelled


class JobQueue:
    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._one_at_a_time = asyncio.Lock()

    def all(self) -> list[Job]:
        return list(self._jobs.values())

    def get(self, job_id: str) -> Job:
        if job_id not in self._jobs:
            raise UnknownJob(
                f"There is no job {job_id[:80]!r}. The last {MOST_KEPT} are kept until the server "
                "stops, and /models/jobs lists them."
            )
        return self._jobs[job_id]

    def submit(self, job: Job, work: Callable[[], Awaitable[None]]) -> Job:
        if len(self._tasks) >= MOST_WAITING:
            message = f"{MOST_WAITING} jobs are waiting. Try again when some have finished."
            raise QueueFull(message, retry_after=RETRY_SECONDS)
        if len(self._jobs) >= MOST_KEPT:
            del self._jobs[next(old.id for old in self._jobs.values() if old.is_over)]
        self._jobs[job.id] = job
        task = asyncio.create_task(self._run(job, work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return job

    def cancel(self, job_id: str) -> Job:
        """Cancels a job. Its partial downloads stay, for another install to resume."""
        job = self.get(job_id)
        job.stop_asked = True
        if job.state == "waiting":
            job.state = "cancelled"
        return job

    async def close(self) -> None:
        for job_id in self._jobs:
            self.cancel(job_id)
        await asyncio.gather(*self._tasks)

    async def _run(self, job: Job, work: Callable[[], Awaitable[None]]) -> None:
        async with self._one_at_a_time:
            if job.is_over:
                return
            job.state = "running"
            try:
                await work()
                job.state = "completed"
            except _Cancelled:
                job.state = "cancelled"
            except GalleryError as error:
                job.state, job.error = "failed", str(error)
            except Exception:
                log.exception("A job failed unexpectedly")
                job.state, job.error = "failed", "Podium failed unexpectedly. Its log says why."
        verb = "Removing" if job.is_removal else "Installing"
        level = logging.ERROR if job.error else logging.INFO
        log.log(level, "%s %r: %s", verb, job.subject, job.error or job.state)
