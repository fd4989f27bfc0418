"""Fetches or imports the files that a model lacks, once however many requests wait."""

import asyncio
import logging
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gallery.cancellation import Cancellation, Cancelled
from gallery.errors import GalleryError
from gallery.importer.kept import KeptImport
from orchestrator.config.catalog import Model
from orchestrator.config.downloads import ImageDownload, ModelDownload
from orchestrator.errors import LoadFailed, ShuttingDown

if TYPE_CHECKING:
    from gallery.ollama.store import OllamaStore

log = logging.getLogger("podium.service")

STOPPING = "The server is stopping. The download resumes when it starts."

MissingFile = ModelDownload | KeptImport


def missing_files(model: Model, *, runs_elsewhere: bool = False) -> Sequence[MissingFile]:
    """A remote worker has its own files, but only a fetch here tells which a repository means."""
    wanted = (file for file in model.downloads if file.is_repository or not runs_elsewhere)
    if missing := [file for file in wanted if not os.path.lexists(model.folder / file.filename)]:
        return missing  # they may be part of what is to be imported
    return [model.imported] if model.imported and not model.imported.is_current else []


class Downloads:
    def __init__(self, stores: Sequence["OllamaStore"] = ()) -> None:
        self._stores = stores
        self._running: dict[MissingFile, asyncio.Future[None]] = {}
        self._cancellations: set[Cancellation] = set()
        self._closed = False

    async def fetch_for(self, model: Model, *, runs_elsewhere: bool = False) -> None:
        """Waits for the model's missing files. A client that leaves does not stop the download."""
        for file in missing_files(model, runs_elsewhere=runs_elsewhere):
            if self._closed:
                raise ShuttingDown(STOPPING)
            if file not in self._running:
                self._start(file, model)
            await asyncio.shield(self._running[file])

    def close(self) -> None:
        self._closed = True
        for cancellation in self._cancellations:
            cancellation.cancel()

    def _start(self, file: MissingFile, model: Model) -> None:
        self._cancellations.add(cancellation := Cancellation())

        def forget(task: asyncio.Future[None]) -> None:
            self._cancellations.remove(cancellation)
            del self._running[file]
            if not task.cancelled() and (error := task.exception()):
                log.error("%s", error)

        def work() -> None:
            if isinstance(file, KeptImport):
                _import(file, model)
            else:
                self._fetch(file, model)

        self._running[file] = asyncio.wrap_future(cancellation.start(work))
        self._running[file].add_done_callback(forget)

    def _fetch(self, file: ModelDownload, model: Model) -> None:
        from gallery.install.model_files import fetch_image, fetch_model_file, fetch_repository

        log.info("%s: downloading %s", model.name, file.filename)
        folder, report, stores = model.folder, lambda _: None, self._stores
        try:
            if isinstance(file, ImageDownload):
                fetch_image(file.uri, folder, report, stores)
            elif file.is_repository:
                fetch_repository(file.filename, folder, report, stores)
            else:
                fetch_model_file(
                    file.uri, file.filename, file.sha256, folder, report, stores=stores
                )
        except GalleryError as error:
            raise LoadFailed(f"{model.name!r} needs {file.filename}. {error}") from None
        except Cancelled:
            if self._closed:
                raise ShuttingDown(STOPPING) from None
            raise LoadFailed(
                f"{model.name!r} needs {file.filename}, whose download was discarded. "
                "Ask again to start it anew."
            ) from None


def _import(kept: KeptImport, model: Model) -> None:
    log.info("%s: importing %s to %s", model.name, kept.source, kept.path)
    try:
        kept.make(lambda _: None)
    except GalleryError as error:
        raise LoadFailed(f"The model {model.name!r} could not be imported. {error}") from None
    except Cancelled:
        raise ShuttingDown("The server is stopping. It imports the model when it starts.") from None
