"""Lists, installs and removes models while the server runs."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gallery.progress import OnProgress
from gallery.transfer.trust import PUBLIC, TrustPolicy
from orchestrator.service.models.jobs import Job, JobQueue

if TYPE_CHECKING:  # most servers never open a gallery, and all should start quickly
    from gallery.install.installer import Installer
    from gallery.sources.entry import Entry


@dataclass(frozen=True)
class InstallRequest:
    """A request to install a gallery's entry, a hub reference or a URL."""

    reference: str
    is_config: bool = False  # the reference is a config's URL, whatever it ends in
    name: str = ""
    variant: str = ""
    overrides: dict[str, Any] = field(default_factory=dict)
    files: Sequence[dict[str, Any]] = ()


@dataclass(frozen=True)
class GalleryListing:
    entry: "Entry"
    installed: bool
    fits: bool | None  # in this machine's memory; None if its size is unknown
    needs: str  # what to add before it can run here, if anything


@dataclass(frozen=True)
class GallerySettings:
    make_installer: Callable[[], "Installer"]
    needs: Callable[[str], str]  # what a backend of that name lacks here, if anything
    trust: TrustPolicy = PUBLIC  # for what a request names
    config_file: Path | None = None  # its models keep the files that they name


class GalleryService:
    def __init__(self, settings: GallerySettings, changed: Callable[[], Awaitable[object]]) -> None:
        """`changed` is awaited after each install or removal, to rescan the folder."""
        self.jobs = JobQueue()
        self._settings = settings
        self._changed = changed

    @cached_property
    def _installer(self) -> "Installer":
        return self._settings.make_installer()

    def addresses(self) -> dict[str, str]:
        """The URLs of the galleries that the operator configured, by name."""
        from gallery.uris import without_password

        galleries = self._installer.galleries.configured
        return {gallery.name: without_password(gallery.url) for gallery in galleries}

    async def offers(self, query: str) -> list[GalleryListing]:
        return await asyncio.to_thread(self._search, query)

    def install(self, request: InstallRequest) -> Job:
        from gallery.uris import without_password

        job = Job(without_password(request.reference))

        async def work() -> None:
            job.model = await asyncio.to_thread(
                run_install, request, self._installer, self._settings.trust, job.report
            )
            await self._changed()

        return self.jobs.submit(job, work)

    def remove(self, name: str) -> Job:
        """Its worker ends once its requests have finished."""
        from gallery.store.removal import remove

        async def work() -> None:
            await asyncio.to_thread(
                remove, name, self._installer.folder, self._settings.config_file
            )
            await self._changed()

        return self.jobs.submit(Job(name, is_removal=True), work)

    def _search(self, query: str) -> list[GalleryListing]:
        from gallery.install.installer import WEIGHTS_SHARE_OF_MEMORY
        from gallery.store.layout import flat_name

        installer = self._installer
        present = {path.stem for path in installer.folder.glob("*.yaml")}
        most_bytes = installer.memory_bytes * WEIGHTS_SHARE_OF_MEMORY
        entries = installer.galleries.search(query)
        backends = [str(entry.overrides.get("backend") or "") for entry in entries]
        needs = {name: self._settings.needs(name) for name in set(backends)}
        return [
            GalleryListing(
                entry,
                installed=flat_name(entry.name) in present,
                fits=entry.size_bytes <= most_bytes if entry.size_bytes else None,
                needs="" if entry.variants else needs[backend],
            )
            for entry, backend in zip(entries, backends, strict=True)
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
    choices = InstallOptions(request.name, request.overrides, files, request.variant, trust)
    model = entry_for_config(request.reference, trust) if request.is_config else request.reference
    return installer.install(model, on_progress, choices)
