"""Before a load on another machine: answers the worker's demands for the files that it lacks."""

import asyncio
import logging
import math
import os

from backends.protocol import worker_pb2 as pb
from backends.protocol.fetch_log import FetchLog
from orchestrator.config.catalog import Model
from orchestrator.errors import LoadFailed, WorkerDied
from orchestrator.pool import clock
from orchestrator.pool.capacity.admission import RETRY_SECONDS, Abandoned
from orchestrator.pool.replica import Replica
from orchestrator.pool.worker.client import Worker
from orchestrator.pool.worker.load_options import files_of
from orchestrator.pool.worker.offered_files import OfferedFiles
from orchestrator.pool.worker.remote import DownloadNeeded, rewrite_paths

log = logging.getLogger("podium.pool")


class FileTransfer:
    """One replica's, over all the workers that it takes."""

    def __init__(self, replica: Replica, stall_seconds: float) -> None:
        self._replica = replica
        self._stall_seconds = stall_seconds
        self._fewest_bytes_left = math.inf

    async def run(self, worker: Worker, request: pb.LoadRequest) -> bool:
        """Points `request` at the worker's files. False asks for another launch, to resume."""
        replica, model, node = self._replica, self._replica.model, worker.process.node
        bytes_left_before = self._fewest_bytes_left
        try:
            fetched = await self._serve(worker, request)
        except TimeoutError:
            raise LoadFailed(
                f"On {node}: Fetching the model's files made no progress for "
                f"{self._stall_seconds:g} seconds. Check the network and both disks, and ask "
                "again to resume."
            ) from None
        except WorkerDied as death:
            if self._fewest_bytes_left == bytes_left_before:
                raise
            log.warning("%s: The transfer broke off, and will resume. %s", model.name, death)
            return False
        finally:
            replica.state, replica.fetch_progress = "waiting", pb.FetchProgress()
        for warning in fetched.warnings:
            log.warning("%s: On %s: %s", model.name, node, warning)
        rewrite_paths(request, lambda path: fetched.moved.get(path, path))
        if fetched.missing and replica.address and (absent := _yet_to_download(model)):
            raise DownloadNeeded(
                f"{model.name}: {node} lacks {fetched.missing[0]}, so the controller has to "
                f"download {absent[0]} first."
            )
        return True

    async def _serve(self, worker: Worker, request: pb.LoadRequest) -> pb.Fetched:
        name, node = self._replica.spec.name, worker.process.node
        progress_log = FetchLog(lambda line: log.info("%s: %s: %s", name, node, line))

        def note_life() -> None:
            stall.reschedule(clock.now() + self._stall_seconds)
            if self._replica.dismissed and not self._replica.leases:
                message = f"{name}: the transfer to {node} was paused {self._replica.dismissed}"
                raise Abandoned(message, retry_after=RETRY_SECONDS)

        async def answer(demand: pb.FileDemand) -> pb.FileSupply | None:
            note_life()
            match demand.WhichOneof("demand"):
                case "offer":
                    return pb.FileSupply(offer=files.offer)
                case "read":
                    return pb.FileSupply(data=await asyncio.to_thread(files.read, demand.read))
                case "digest":
                    while not (sha256 := await asyncio.to_thread(files.hash_step, demand.digest)):
                        note_life()
                    return pb.FileSupply(sha256=sha256)
                case "progress":
                    self._note_progress(demand.progress)
                    progress_log.note(demand.progress)
            return None

        files = await asyncio.to_thread(OfferedFiles, self._replica.model.folder, files_of(request))
        async with asyncio.timeout(self._stall_seconds) as stall:
            fetched = await worker.answer_file_demands(answer)
        progress_log.finish()
        return fetched

    def _note_progress(self, progress: pb.FetchProgress) -> None:
        self._replica.state, self._replica.fetch_progress = "fetching", progress
        if progress.total_bytes:
            bytes_left = progress.total_bytes - progress.done_bytes
            self._fewest_bytes_left = min(self._fewest_bytes_left, bytes_left)


def _yet_to_download(model: Model) -> list[str]:
    names = (file.filename for file in model.downloads)
    return [name for name in names if not os.path.lexists(model.folder / name)]
