"""Pulls, creates, copies and deletes models while the server runs, and takes uploaded blobs."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING

from gallery.errors import (
    CloudModel,
    GalleryError,
    InvalidModel,
    NoGgufFile,
    NotFound,
    UntrustedSource,
)
from gallery.progress import OnProgress, Progress
from gallery.uris import without_password
from orchestrator.config.catalog import Catalog
from orchestrator.config.ollama_files import why_refused
from orchestrator.errors import (
    Forbidden,
    InvalidRequest,
    LoadFailed,
    PodiumError,
    RequestCancelled,
    UnknownModel,
)
from orchestrator.service.models.gallery import GallerySettings
from orchestrator.service.models.jobs import Job, JobQueue

if TYPE_CHECKING:  # most servers never make a model, and all should start quickly
    from orchestrator.service.models.making import CreateRequest, ModelMaker

REPORT_SECONDS = 0.06

_ERRORS: dict[type[GalleryError], type[PodiumError]] = {
    InvalidModel: InvalidRequest,
    NoGgufFile: InvalidRequest,
    NotFound: UnknownModel,
    CloudModel: Forbidden,
    UntrustedSource: Forbidden,
}


class ModelLibrary:
    """Each method raises PodiumError. Whatever it changes is in the catalog when it returns."""

    def __init__(
        self,
        catalog: Catalog,
        settings: GallerySettings,
        installs: JobQueue,
        changed: Callable[[], Awaitable[object]],
    ) -> None:
        self._catalog = catalog
        self._settings = settings
        self._installs = installs
        self._creations = JobQueue()  # so that none waits for a long download
        self._changed = changed

    @cached_property
    def _maker(self) -> "ModelMaker":
        from orchestrator.service.models.making import ModelMaker

        return ModelMaker(self._catalog, self._settings.make_installer(), self._settings.trust)

    def pull(self, name: str, *, insecure: bool = False) -> AsyncGenerator[Progress]:
        """A download's reports have `file`. Closing the generator stops it, until the next pull."""
        work = partial(self._maker.pull, name, insecure=insecure)
        return self._run(self._installs, without_password(name), work)

    async def check(self, request: "CreateRequest") -> None:
        """Refuses a `create` that is wrong on its face, while that can still be a status."""
        with _as_podium_errors():
            await asyncio.to_thread(self._maker.check, request)

    def create(self, request: "CreateRequest") -> AsyncGenerator[Progress]:
        """It reports only a pull of its base, and a conversion."""
        return self._run(self._creations, request.name, partial(self._maker.create, request))

    async def copy(self, source: str, destination: str) -> None:
        """The two share their weights."""
        await self._changed()
        with _as_podium_errors():
            await asyncio.to_thread(self._maker.copy, source, destination)
        await self._changed()

    async def delete(self, name: str) -> None:
        """Its worker ends once its requests have finished."""
        from gallery.store.removal import remove

        await self._changed()
        try:
            refuse_stored(name, self._catalog)
            await asyncio.to_thread(remove, name, self._catalog.folder, self._settings.config_file)
        except GalleryError as error:
            raise (InvalidRequest if self._knows(name) else UnknownModel)(
                str(error) if self._knows(name) else f"The model {name[:200]!r} was not found."
            ) from None
        await self._changed()

    async def has_blob(self, digest: str) -> bool:
        """In the models folder, or in a store."""
        from gallery.install.blobs import parse_digest

        with _as_podium_errors():
            return bool(await asyncio.to_thread(self._maker.blobs.find, parse_digest(digest)))

    async def add_blob(self, digest: str, chunks: AsyncIterable[bytes], size: int = 0) -> bool:
        """False if it was there, and then nothing is read. `size` is 0 if it is not known."""
        from gallery.install.blobs import parse_digest

        if await self.has_blob(digest):
            return False
        with _as_podium_errors(), self._maker.blobs.upload(parse_digest(digest), size) as upload:
            async for chunk in chunks:
                await asyncio.to_thread(upload.write, chunk)
            await asyncio.to_thread(upload.finish)
        return True

    async def close(self) -> None:
        await self._creations.close()

    def _knows(self, name: str) -> bool:
        try:
            self._catalog.get(name)
        except PodiumError as error:
            return not isinstance(error, UnknownModel)
        return True

    async def _run(
        self, queue: JobQueue, subject: str, make: Callable[[OnProgress], str]
    ) -> AsyncGenerator[Progress]:
        job, failures = Job(subject), list[PodiumError]()
        latest: dict[tuple[str, str], Progress] = {}  # of each stage and file, until it is told

        def report(step: Progress) -> None:
            latest[step.stage, step.file.sha256 if step.file else ""] = step
            job.report(step)

        async def work() -> None:
            try:
                with _as_podium_errors():
                    await self._changed()
                    job.model = await job.run(partial(make, report))
            except PodiumError as error:
                failures.append(error)
                raise GalleryError(error.message) from None
            await self._changed()

        queue.submit(job, work)
        try:
            while latest or not job.is_over:
                for key in list(latest):
                    yield latest.pop(key)
                await asyncio.sleep(REPORT_SECONDS)
        finally:
            queue.cancel(job.id)
        if job.state == "cancelled":
            raise RequestCancelled(f"{subject} was cancelled. Ask again, and it will resume.")
        if job.state == "failed":
            raise failures[0] if failures else LoadFailed(job.error)
        if refusal := await asyncio.to_thread(why_refused, job.model, self._catalog):
            raise InvalidRequest(refusal)


def refuse_stored(name: str, catalog: Catalog) -> None:
    """Before a removal."""
    if manifest := catalog.manifest_of(name):
        raise InvalidModel(
            f"{name} is in Ollama's store ({manifest}), which Podium never changes. "
            "Remove it with `ollama rm` while Ollama itself is running."
        )


@contextmanager
def _as_podium_errors() -> Iterator[None]:
    try:
        yield
    except GalleryError as error:
        raise _ERRORS.get(type(error), LoadFailed)(str(error)) from None
