"""The files of one load, as a worker on another machine may read them. Every function blocks."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG

from backends.protocol import worker_pb2 as pb
from gallery.store.layout import stays_inside
from gallery.uris import shards_of
from orchestrator.errors import LoadFailed

MAX_READ_BYTES = 4 * 2**20


class OfferedFiles:
    """A worker names a file by its place in the offer, so it can reach no other."""

    def __init__(self, folder: Path, paths: Sequence[str]) -> None:
        self.offer = pb.FileOffer()
        self._files: list[tuple[Path, pb.OfferedFile]] = []
        # What is read in order is hashed on the way, so a transfer reads each file once.
        self._digest, self._hashed_id, self._hashed_bytes = hashlib.sha256(), 0, 0
        for written in dict.fromkeys(paths):
            offered, path = self.offer.paths.add(path=written), folder / written
            for file in _files_at(path, folder):
                name = file.relative_to(path.parent).as_posix()
                with suppress(OSError):  # the worker may have it, and else its load names it
                    if stays_inside(name) and S_ISREG((status := file.stat()).st_mode):
                        size, version = status.st_size, _version(status)
                        entry = offered.files.add(
                            id=len(self._files), name=name, size=size, version=version
                        )
                        self._files.append((file, entry))

    def read(self, wanted: pb.FileRange) -> bytes:
        if wanted.size > MAX_READ_BYTES:
            raise LoadFailed(f"The worker asked for more than {MAX_READ_BYTES:,} bytes at once.")
        path, offered = self._file_of(wanted)
        try:
            with path.open("rb", buffering=0) as file:
                data = os.pread(file.fileno(), wanted.size, wanted.offset)
                version = _version(os.fstat(file.fileno()))
        except OSError as error:
            raise LoadFailed(f"{path} cannot be read for the worker: {error.strerror}.") from error
        if version != offered.version or len(data) != wanted.size:
            raise LoadFailed(f"{path} changed while the worker was fetching it. Ask again.")
        if wanted.offset == 0:
            self._start_hash(wanted.id)
        if (wanted.id, wanted.offset) == (self._hashed_id, self._hashed_bytes):
            self._digest.update(data)
            self._hashed_bytes += len(data)
        return data

    def hash_step(self, wanted: pb.FileRange) -> str | None:
        """The SHA-256 of a file's first bytes, or None if that takes more steps."""
        self._file_of(wanted)
        if wanted.id != self._hashed_id or wanted.size < self._hashed_bytes:
            self._start_hash(wanted.id)
        if size := min(wanted.size - self._hashed_bytes, MAX_READ_BYTES):
            self.read(pb.FileRange(id=wanted.id, offset=self._hashed_bytes, size=size))
        return self._digest.hexdigest() if self._hashed_bytes == wanted.size else None

    def _start_hash(self, file_id: int) -> None:
        self._digest, self._hashed_id, self._hashed_bytes = hashlib.sha256(), file_id, 0

    def _file_of(self, wanted: pb.FileRange) -> tuple[Path, pb.OfferedFile]:
        if wanted.id < len(self._files):
            path, offered = self._files[wanted.id]
            if wanted.offset + wanted.size <= offered.size:
                return path, offered
        raise LoadFailed("The worker asked for bytes that are not among the model's files.")


def _files_at(path: Path, models_folder: Path) -> Iterator[Path]:
    if os.path.isdir(path):  # noqa: PTH112
        yield from _files_in(path, {models_folder.resolve()})
        return
    yield from (path.with_name(name) for name in shards_of(path.name))
    if path.suffix.lower() == ".onnx":  # a Piper voice's settings
        yield path.with_name(f"{path.name}.json")


def _files_in(folder: Path, entered: set[Path]) -> Iterator[Path]:
    """Follows links, but not back up, nor to the whole models folder. Leaves out hidden files."""
    real = folder.resolve()
    if any(other.is_relative_to(real) for other in entered):
        return
    with suppress(OSError):
        for path in sorted(folder.iterdir()):
            if not path.name.startswith("."):
                is_folder = os.path.isdir(path)  # noqa: PTH112
                yield from _files_in(path, entered | {real}) if is_folder else [path]


def _version(status: os.stat_result) -> str:
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
