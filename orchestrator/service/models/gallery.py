"""Lists, installs and removes models while the server runs."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from gallery.cancellation import Cancellation, Cancelled
from gallery.errors import GalleryError, NotFound
from gallery.progress import OnProgress
from gallery.transfer.trust import OPERATOR, PUBLIC, TrustPolicy
from orchestrator.errors import InvalidRequest, ShuttingDown, UnknownModel
from orchestrator.service.models.jobs import INTERRUPTED, Job, JobQueue

if TYPE_CHECKING:  # most servers never open a gallery, and all should start quickly
    from gallery.install.installer import Installer
    from gallery.install.plan import InstallPlan
    from gallery.sources.entry import Entry
    from gallery.store.unfinished import SavedRequest, UnfinishedInstall

Result = TypeVar("Result")


@dataclass(frozen=True)
class InstallRequest:
    """A request to install a gallery's entry, a hub reference or a URL."""

    reference: str
    is_config: bool = False  # the reference is a config's URL, whatever it ends in
    name: str = ""
    variant: str = ""
    overrides: dict[str, Any] = field(default_factory=dict)
    files: Sequence[dict[str, Any]] = ()
    update: bool = False  # an earlier install takes the entry as it is now

    @classmethod
    def restored(cls, saved: "SavedRequest") -> "InstallRequest":
        fields = saved.model_dump(exclude={"overrides_yaml", "trust"})
        return cls(**fields, overrides=saved.overrides)

    def saved(self, trust: TrustPolicy) -> "SavedRequest":
        from gallery.store.unfinished import SavedRequest

        return SavedRequest.of(**vars(self), trust=trust)


@dataclass(frozen=True)
class GalleryListing:
    entry: "Entry"
    installed: bool
    fits: bool | None  # in this machine's memory; None if its size is unknown
    needs: str  # what to add before it can run here, if anything
    installed_as: str = ""
    size_bytes: int = 0  # of the build that would be installed
    kinds: Sequence[str] = ()
    runs_here: bool = False


@dataclass(frozen=True)
class GallerySettings:
    make_installer: Callable[[], "Installer"]
    needs: Callable[[str], str]  # what a backend of that name lacks here, if anything
    trust: TrustPolicy = PUBLIC  # for what a request names
    config_file: Path | None = None  # its models keep the files that they name


class GalleryService:
    def __init__(
        self,
        settings: GallerySettings,
        changed: Callable[[], Awaitable[object]],
        folder: Path | None = None,
        check_removal: Callable[[str], None] = lambda name: None,
    ) -> None:
        """`changed` is awaited after each install or removal, to rescan the models `folder`."""
        from gallery.store.unfinished import read_queued

        self.jobs = JobQueue()
        self._settings = settings
        self._changed = changed
        self._check_removal = check_removal
        self._folder = folder or self._installer.folder
        self._reading = Cancellation()
        self._asked: dict[str, SavedRequest] = read_queued(self._folder)  # by job
        for job_id, saved in self._asked.items():
            self.jobs.remember(
                Job(saved.reference, id=job_id, state="interrupted", error=INTERRUPTED)
            )

    @cached_property
    def _installer(self) -> "Installer":
        return replace(self._settings.make_installer(), needs=self._settings.needs)

    def addresses(self) -> dict[str, str]:
        """The URLs of the galleries that the operator configured, by name."""
        from gallery.uris import without_password

        galleries = self._installer.galleries.configured
        return {gallery.name: without_password(gallery.url) for gallery in galleries}

    async def problems(self) -> dict[str, list[str]]:
        """What is wrong with each gallery, such as that it cannot be read."""
        galleries = self._installer.galleries
        if any(gallery.name not in galleries.problems for gallery in galleries.configured):
            await self._read(galleries.entries)
        return galleries.problems

    async def offers(self, query: str) -> list[GalleryListing]:
        return await self._read(partial(self._search, query))

    async def plan(self, reference: str, variant: str = "") -> "InstallPlan":
        """What an install would do."""
        from gallery.install.plan import plan_install

        def work() -> "InstallPlan":
            entry = self._installer.resolve(reference, self._settings.trust)
            return plan_install(self._installer.choose_build(entry, variant))

        return await self._read(work)

    def install(self, request: InstallRequest, trust: TrustPolicy | None = None) -> Job:
        from gallery.store.unfinished import delete_queued, forget_queued, save_queued

        trust = trust or self._settings.trust
        saved = request.saved(trust)
        job = Job(saved.reference)

        async def work() -> None:
            job.model = await job.run(
                partial(run_install, request, self._installer, trust, job.report)
            )
            await self._changed()

        def dequeue() -> None:
            if not (self.jobs.is_closed and job.state == "cancelled"):
                delete_queued(job.id, self._folder)

        self.jobs.submit(job, work)
        self.jobs.when_over(job, dequeue)
        self._asked = {
            one.id: self._asked[one.id] for one in self.jobs.all() if one.id in self._asked
        }
        self._asked[job.id] = saved
        forget_queued(saved, self._folder)  # as an interrupted job left it
        save_queued(job.id, saved, self._folder)
        return job

    def remove(self, name: str) -> Job:
        """It cancels the installs of that name. Its worker ends once its requests have finished."""
        from gallery.store.record import recorded_name
        from gallery.store.removal import remove
        from gallery.store.unfinished import list_unfinished
        from gallery.uris import without_password

        name, folder = without_password(name), self._folder

        def is_meant(saved: "SavedRequest") -> bool:
            return name.lower() in (saved.likely_name.lower(), saved.reference.lower())

        def remove_files() -> None:
            if not stopped:
                self._check_removal(name)
            is_left = any(one.is_called(name) for one in list_unfinished(folder))
            if is_left or not stopped or recorded_name(name, folder):
                remove(name, folder, self._settings.config_file)

        async def work() -> None:
            await self.jobs.wait_for(stopped)
            await job.run(remove_files)
            await self._changed()

        job = self.jobs.submit(Job(name, is_removal=True), work)
        stopped = self._cancel(is_meant)
        return job

    async def unfinished(self) -> list[tuple["UnfinishedInstall", Job | None]]:
        """Each with the newest job that asked for it."""
        from gallery.store.unfinished import list_unfinished

        found = await asyncio.to_thread(list_unfinished, self._folder)
        return [(one, self._job_of(one)) for one in found]

    async def resume(self, name: str) -> Job:
        unfinished = await self._find(name)
        if (job := self._job_of(unfinished)) and not job.is_over:
            return job
        try:
            saved = unfinished.to_resume()
            request = InstallRequest.restored(saved)
        except GalleryError as error:
            raise InvalidRequest(str(error)) from None
        return self.install(request, OPERATOR if saved.trust == OPERATOR else None)

    async def discard(self, name: str) -> Job:
        from gallery.store.unfinished import discard

        unfinished = await self._find(name)

        async def work() -> None:
            await self.jobs.wait_for(stopped)
            await job.run(partial(discard, unfinished))

        job = self.jobs.submit(Job(unfinished.path.name, is_removal=True), work)
        stopped = self._cancel(unfinished.is_for)
        return job

    def stop(self) -> None:
        self._reading.cancel()
        self.jobs.stop()

    def _cancel(self, is_meant: Callable[["SavedRequest"], bool]) -> list[Job]:
        active = [job for job in self.jobs.all() if not job.is_over and job.id in self._asked]
        return [self.jobs.cancel(job.id) for job in active if is_meant(self._asked[job.id])]

    def _job_of(self, unfinished: "UnfinishedInstall") -> Job | None:
        jobs = [job for job in reversed(self.jobs.all()) if job.id in self._asked]
        alike = [job for job in jobs if unfinished.is_for(self._asked[job.id])]
        return min(alike, key=lambda job: (job.state != "running", job.is_over), default=None)

    async def _find(self, name: str) -> "UnfinishedInstall":
        from gallery.store.unfinished import find_unfinished

        try:
            return await asyncio.to_thread(find_unfinished, name, self._folder)
        except NotFound as error:
            raise UnknownModel(str(error)) from None

    async def _read(self, work: Callable[[], Result]) -> Result:
        """Off the shared threads, since a gallery's host may stall."""
        try:
            return await asyncio.wrap_future(self._reading.start(work))
        except Cancelled:
            raise ShuttingDown("The server is stopping. Ask again once it has started.") from None

    def _search(self, query: str) -> list[GalleryListing]:
        from gallery.install.installer import installed_entries
        from gallery.install.outlook import outlooks
        from gallery.sources.galleries import matching

        installer = self._installer
        every = installer.galleries.entries()
        installed = installed_entries(every, installer.folder)
        entries = matching(every, query)
        return [
            GalleryListing(
                entry,
                installed=entry.source in installed,
                installed_as=installed.get(entry.source, ""),
                fits=outlook.fits,
                needs=outlook.needs,
                size_bytes=outlook.size_bytes,
                kinds=outlook.kinds,
                runs_here=outlook.runs_here,
            )
            for entry, outlook in zip(entries, outlooks(installer, entries, every), strict=True)
        ]


def run_install(
    request: InstallRequest, installer: "Installer", trust: TrustPolicy, on_progress: OnProgress
) -> str:
    """It blocks, and returns the name that the model is served under."""
    from gallery.documents import validate
    from gallery.install.plan import InstallOptions
    from gallery.install.resolve import entry_for_config
    from gallery.sources.entry import GalleryFile

    files = [validate(GalleryFile, file, "files") for file in request.files]
    choices = InstallOptions(
        request.name,
        request.overrides,
        files,
        request.variant,
        trust,
        request.update,
        request.is_config,
    )
    model = entry_for_config(request.reference, trust) if request.is_config else request.reference
    return installer.install(model, on_progress, choices)
