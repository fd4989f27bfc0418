"""One Fetch call: finds what the models folder lacks, and reads that from the controller."""

import errno
import fcntl
import hashlib
import logging
import os
import shutil
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from backends.protocol import worker_pb2 as pb
from backends.protocol.channel import FETCH_LOG_PREFIX
from backends.protocol.fetch_log import FetchLog, megabytes
from backends.skeleton.errors import CannotLoad
from backends.skeleton.fetching.controller import FileSource
from backends.skeleton.fetching.copies import (
    LocalCopy,
    ModelPlace,
    identity_of,
    open_inside,
    state_file,
)

log = logging.getLogger(__name__)

BLOCK_BYTES = 2**20
# One sync at the end of a large file could take long enough to pass for a stall.
SYNC_BYTES = 64 * 2**20
REPORT_SECONDS = 0.1
READ_ONLY_ERRORS = (errno.EROFS, errno.EACCES, errno.EPERM)


def fetch_files(folder: Path, source: FileSource) -> None:
    """Blocks until the folder has all that the controller offers."""
    try:
        with ExitStack() as locks:
            fetched = _Fetcher(folder.resolve(), source, locks).run()
    except OSError as error:
        source.drain()
        is_read_only = error.errno in READ_ONLY_ERRORS
        advice = "Make it writable" if is_read_only else "See to that and ask again"
        raise CannotLoad(
            f"The model's files cannot be fetched into {folder}: {error.strerror}. {advice}, "
            "give the worker another --models-path, or put the files there yourself."
        ) from error
    source.tell(pb.FileDemand(fetched=fetched))


class _Fetcher:
    def __init__(self, folder: Path, source: FileSource, locks: ExitStack) -> None:
        self._folder = folder
        self._source = source
        self._locks = locks
        self._outcome = pb.Fetched()
        self._progress = pb.FetchProgress()
        self._reported = 0.0
        self._log = FetchLog(_say)

    def run(self) -> pb.Fetched:
        places = {one.path: ModelPlace(self._folder, one) for one in self._source.offer().paths}
        by_path = {place.path: place for place in places.values()}
        # Workers that share the folder all take their locks in this order.
        lacking = {
            copy.path: copy for path in sorted(by_path) for copy in self._lacking_in(by_path[path])
        }
        if copies := list(lacking.values()):
            _require_free_space(copies)
            self._progress.total_bytes = sum(copy.offered.size for copy in copies)
            self._progress.done_bytes = sum(copy.held_bytes for copy in copies)
            self._report(at_once=True)
            for copy in copies:
                self._fetch(copy)
            self._log.finish()
        for path, place in places.items():
            if not os.path.exists(place.path):  # noqa: PTH110
                self._outcome.missing.append(path)
            elif place.is_moved:
                self._outcome.moved[path] = str(place.path.relative_to(self._folder))
        return self._outcome

    def _lacking_in(self, place: ModelPlace) -> list[LocalCopy]:
        """It removes the stale copies. Where nothing is to do, it reads and writes no file."""
        is_whole = all(copy.is_own or copy.is_current for copy in place.copies)
        if is_whole and not any(place.leftovers()):
            for copy in place.copies:
                if not copy.has_offered_size:
                    self._warn(f"{copy.path} is not the controller's file, and is used as it is.")
            return []
        place.check_writes()
        try:
            self._lock(place.path)
        except OSError as error:
            present = [copy.is_own for copy in place.copies if copy.exists]
            if not (error.errno in READ_ONLY_ERRORS and present and all(present)):
                raise
            self._warn(f"{place.path} lacks files of the controller's, but is read-only.")
            return []
        for copy in place.copies:
            self._notice_edit(copy)
        own = [copy for copy in place.copies if copy.is_own]
        lacking = [copy for copy in place.copies if not (copy in own or self._confirm(copy))]
        if lacking and (other := self._first_that_differs(own)):
            if stale := [copy for copy in lacking if copy.exists]:
                raise CannotLoad(
                    f"The controller has replaced {stale[0].path.name}, which belongs with "
                    f"{other.path}. That one differs from the controller's, and is never "
                    "overwritten. Move it away."
                )
            self._warn(f"{other.path} is not the controller's file, so none is fetched beside it.")
            return []
        for copy in (*lacking, *place.leftovers()):
            copy.remove()
        return lacking

    def _lock(self, path: Path) -> None:
        """Waits for any other worker that fetches it, whose own controller watches for a stall."""
        (name := state_file(path, ".lock")).parent.mkdir(parents=True, exist_ok=True)
        lock = self._locks.enter_context(open(name, "ab", opener=open_inside))  # noqa: SIM115
        if not _try_lock(lock):
            _say(f"waiting for another worker, which fetches {path.name}")
        while not _try_lock(lock):
            self._report()
            time.sleep(REPORT_SECONDS)

    def _notice_edit(self, copy: LocalCopy) -> None:
        """A copy that was only touched, or cut short, is still a copy."""
        if not (copy.exists and (record := copy.record)):
            return
        if record.identity == identity_of(copy.path):
            return
        if copy.path.is_file() and not copy.path.is_symlink():
            size = copy.path.stat().st_size
            if size == record.size and self._hash(copy.path, size).hexdigest() == record.sha256:
                copy.write_record(record.sha256, copy.path, record.versions)
                return
            if size < min(record.size, copy.offered.size) and self._starts_alike(copy, size):
                copy.path.replace(copy.partial)
        copy.forget()

    def _starts_alike(self, copy: LocalCopy, size: int) -> bool:
        self._source.ask_digest(copy.offered, size)
        return self._hash(copy.path, size).hexdigest() == self._source.digest()

    def _confirm(self, copy: LocalCopy) -> bool:
        """Whether a fetched copy has the content that the controller's file has now."""
        if copy.is_current:
            return True
        if not (copy.has_offered_size and (record := copy.record)):
            return False
        self._report(at_once=True)
        self._source.ask_digest(copy.offered, record.size)
        if self._source.digest() != record.sha256:
            return False
        copy.write_record(record.sha256, copy.path, [*record.versions, copy.offered.version])
        return True

    def _first_that_differs(self, own: Sequence[LocalCopy]) -> LocalCopy | None:
        """Parts of two models, or of two versions of one, might load and answer nonsense."""
        for copy in sorted(own, key=lambda copy: (copy.has_offered_size, copy.offered.size)):
            if not (copy.has_offered_size and self._starts_alike(copy, copy.offered.size)):
                return copy
        return None

    def _fetch(self, copy: LocalCopy) -> None:
        copy.partial.parent.mkdir(parents=True, exist_ok=True)
        with open(copy.partial, "r+b", opener=open_inside) as partial:
            if not _try_lock(partial):
                raise CannotLoad(f"Another worker is fetching {copy.path}. Ask again later.")
            digest = self._resume(copy, partial)
            self._receive(copy, partial, digest)
            self._source.ask_digest(copy.offered, copy.offered.size)
            if self._source.digest() != digest.hexdigest():
                copy.partial.unlink()
                raise CannotLoad(
                    f"{copy.path.name} was damaged on its way: its SHA-256 does not match the "
                    "controller's. It has been discarded. Ask again to fetch it anew."
                )
            if copy.exists:  # someone has put it there meanwhile
                copy.partial.unlink()
                return
            # The record comes first, so that no kill leaves a copy that passes for an own file.
            copy.write_record(digest.hexdigest(), copy.partial, [copy.offered.version])
            copy.partial.rename(copy.path)

    def _resume(self, copy: LocalCopy, partial: BinaryIO) -> "hashlib._Hash":
        """Keeps what the partial file has if the controller's file starts so. Returns its hash."""
        digest = hashlib.sha256()
        if held := copy.held_bytes:
            self._source.ask_digest(copy.offered, held)
            digest = self._hash(copy.partial, held)
            if digest.hexdigest() != self._source.digest():
                _say(f"the partial file of {copy.path.name} has other content, so it starts over")
                self._progress.done_bytes -= held
                digest, held = hashlib.sha256(), 0
        partial.truncate(partial.seek(held))
        return digest

    def _receive(self, copy: LocalCopy, partial: BinaryIO, digest: "hashlib._Hash") -> None:
        with ThreadPoolExecutor(1, "sync") as disk:
            syncing, synced_bytes = None, partial.tell()
            for data in self._source.read(copy.offered, partial.tell()):
                partial.write(data)
                digest.update(data)
                self._progress.done_bytes += len(data)
                self._report()
                if partial.tell() - synced_bytes >= SYNC_BYTES:
                    if syncing:
                        syncing.result()
                    syncing, synced_bytes = disk.submit(os.fsync, partial.fileno()), partial.tell()
            if syncing:
                syncing.result()
        partial.flush()
        os.fsync(partial.fileno())

    def _hash(self, path: Path, size: int) -> "hashlib._Hash":
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(min(BLOCK_BYTES, size - file.tell())):
                digest.update(block)
                self._report()
        return digest

    def _report(self, *, at_once: bool = False) -> None:
        if at_once or time.monotonic() - self._reported >= REPORT_SECONDS:
            self._reported = time.monotonic()
            demand = pb.FileDemand(progress=self._progress)
            self._source.tell(demand)
            self._log.note(demand.progress)

    def _warn(self, message: str) -> None:
        log.warning("%s", message)
        self._outcome.warnings.append(message)


def _say(message: str) -> None:
    log.info("%s%s", FETCH_LOG_PREFIX, message)


def _try_lock(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _require_free_space(copies: Sequence[LocalCopy]) -> None:
    """A subfolder may be a disk of its own."""
    needed: Counter[Path] = Counter()
    folders: dict[int, Path] = {}
    for copy in copies:
        parent = next(folder for folder in copy.path.parents if folder.is_dir())
        folder = folders.setdefault(parent.stat().st_dev, parent)
        needed[folder] += copy.offered.size - copy.held_bytes
    for folder, size in needed.items():
        if (free := shutil.disk_usage(folder).free) < size:
            raise CannotLoad(
                f"The model's files need {megabytes(size)}, but the disk that holds {folder} has "
                f"{megabytes(free)} free. Free some, or give the worker another --models-path."
            )
