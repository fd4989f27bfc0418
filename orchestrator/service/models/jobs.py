"""Installs and removals as jobs, which run while a client asks how they are doing."""

import asyncio
import logging
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from gallery.cancellation import Cancellation, Cancelled
from gallery.errors import GalleryError
from gallery.progress import Progress
from orchestrator.errors import QueueFull, ShuttingDown, UnknownModel

log = logging.getLogger("podium.gallery")

MOST_WAITING = 100
MOST_KEPT = 1000
RETRY_SECONDS = 10
INTERRUPTED = "The server was stopped before this had finished. It can be resumed."

Result = TypeVar("Result")


class UnknownJob(UnknownModel):
    code = "job_not_found"


@dataclass
class Job:
    subject: str  # what was asked for
    is_removal: bool = False
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    state: Literal["waiting", "running", "completed", "failed", "cancelled", "interrupted"] = (
        "waiting"
    )
    progress: Progress | None = None
    model: str = ""  # the name that it is served under, once it is installed
    error: str = ""
    stop_asked: bool = False
    cancellation: Cancellation = field(default_factory=Cancellation, compare=False)

    @property
    def is_over(self) -> bool:
        return self.state not in ("waiting", "running")

    def report(self, progress: Progress) -> None:
        """From the thread that does the work, which this ends if the job was cancelled."""
        self.progress = progress
        if self.stop_asked:
            raise Cancelled

    async def run(self, work: Callable[[], Result]) -> Result:
        """Blocking work, which a cancel of the job ends at once."""
        return await asyncio.wrap_future(self.cancellation.start(work))


class JobQueue:
    """Installs run one at a time. So do removals, which wait for no install."""

    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._installing, self._removing = asyncio.Lock(), asyncio.Lock()
        self.is_closed = False

    def all(self) -> list[Job]:
        return list(self._jobs.values())

    def get(self, job_id: str) -> Job:
        if job_id not in self._jobs:
            raise UnknownJob(
                f"There is no job {job_id[:80]!r}. The last {MOST_KEPT} are kept until the server "
                "stops, and /models/jobs lists them."
            )
        return self._jobs[job_id]

    def remember(self, job: Job) -> None:
        """One that is over, from before a restart."""
        self._jobs[job.id] = job

    def submit(self, job: Job, work: Callable[[], Awaitable[None]]) -> Job:
        if self.is_closed:
            raise ShuttingDown("The server is stopping. Ask again once it has started.")
        if len(self._tasks) >= MOST_WAITING:
            message = f"{MOST_WAITING} jobs are waiting. Try again when some have finished."
            raise QueueFull(message, retry_after=RETRY_SECONDS)
        if len(self._jobs) >= MOST_KEPT:
            del self._jobs[next(old.id for old in self._jobs.values() if old.is_over)]
        self._jobs[job.id] = job
        self._tasks[job.id] = asyncio.create_task(self._run(job, work))
        self._tasks[job.id].add_done_callback(lambda _: self._tasks.pop(job.id))
        return job

    def cancel(self, job_id: str) -> Job:
        """Its partial downloads stay, for another install to resume. A removal is not cut short."""
        job = self.get(job_id)
        job.stop_asked = True
        if job.state == "waiting":
            job.state = "cancelled"
            self._tasks[job.id].cancel()
        elif not job.is_removal:
            job.cancellation.cancel()
        return job

    def when_over(self, job: Job, callback: Callable[[], object]) -> None:
        self._tasks[job.id].add_done_callback(lambda _: callback())

    async def wait_for(self, jobs: list[Job]) -> None:
        if tasks := [self._tasks[job.id] for job in jobs if job.id in self._tasks]:
            await asyncio.wait(tasks)

    def stop(self) -> None:
        self.is_closed = True
        for job_id in self._tasks:
            self.cancel(job_id)

    async def close(self) -> None:
        self.stop()
        await self.wait_for(self.all())

    async def _run(self, job: Job, work: Callable[[], Awaitable[None]]) -> None:
        async with self._removing if job.is_removal else self._installing:
            if not job.is_removal:
                async with self._removing:  # a model may be removed in order to install it anew
                    pass
            job.state = "running"
            try:
                await work()
                job.state = "completed"
            except Cancelled:
                job.state = "cancelled"
            except GalleryError as error:
                job.state, job.error = "failed", str(error)
            except Exception:
                log.exception("A job failed unexpectedly")
                job.state, job.error = "failed", "Podium failed unexpectedly. Its log says why."
        verb = "Removing" if job.is_removal else "Installing"
        level = logging.ERROR if job.error else logging.INFO
        log.log(level, "%s %r: %s", verb, job.subject, job.error or job.state)
