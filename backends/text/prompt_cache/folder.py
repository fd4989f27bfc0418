"""The cache's folder: private, within a size limit, and safe for several workers to share."""

import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from backends.text.batching.cache import State
from backends.text.prompt_cache.chain import CacheEntry
from backends.text.prompt_cache.entry_file import entry_bytes, write_entry

# Nothing outside this subfolder is ever written or deleted, whatever else the folder holds.
SUBFOLDER = "podium-prompts"
ENTRY_DIRECTORIES = "[0-9a-f]" * 32
OVERHEAD_BYTES = 8192  # a file's last page, and its directory
# Finding the oldest entries takes a look at all of them, so some more go than must.
SHARE_AFTER_EVICTION = 0.9
LEAST_FREE_BYTES = 256 * 2**20  # that the cache leaves on its disk, whatever its limit
LEAST_FREE_SHARE = 0.1  # instead, of a disk that is small


class _File(NamedTuple):
    used_at: int
    size: int
    path: Path


class CacheFolder:
    """An entry's time of last use, in nanoseconds, is its file's time of modification."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        # LocalAI's prompt_cache_path names a file, and one may be left from it.
        self.path = path.with_name(f"{path.name}.d") if os.path.isfile(path) else path  # noqa: PTH113
        self.root = self.path / SUBFOLDER
        self._max_bytes = max_bytes

    def path_of(self, entry: CacheEntry) -> Path:
        return self.root / entry.path

    def create(self) -> None:
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        self.root.mkdir(0o700, exist_ok=True)

    def tidy(self) -> None:
        """Makes it private, and applies a limit that may have been lowered."""
        with self._locked() as ledger:
            self.root.chmod(0o700)
            if [child.name for child in self.path.iterdir()] == [SUBFOLDER]:
                with suppress(PermissionError):  # a volume that another user owns
                    self.path.chmod(0o700)
            _write_ledger(ledger, self._evict(0, older_than=2**63))

    def write(self, entry: CacheEntry, tokens: bytes, state: State, used_at: int) -> bool:
        """False if only entries that were used later could have made room."""
        size = entry_bytes(tokens, state) + OVERHEAD_BYTES
        path, partial = self.path_of(entry), self.root / "partial"
        with self._locked() as ledger:
            total = _read_ledger(ledger)
            if total is None or size > self._room(total):
                total = self._evict(size, older_than=used_at)
            fits = size <= self._room(total)
            _write_ledger(ledger, total + size * fits)  # first, so that a kill leaves it too high
            if not fits and total + size <= self._max_bytes:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            if not fits:
                return False
            try:
                with open(partial, "wb", opener=open_private) as file:
                    write_entry(file, entry.name, tokens, state)
                os.utime(partial, ns=(used_at, used_at))
                path.parent.mkdir(0o700, exist_ok=True)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
        return True

    def touch(self, entry: CacheEntry, used_at: int) -> bool:
        """False if it is gone."""
        path = self.path_of(entry)
        try:
            if path.stat().st_mtime_ns < used_at:
                os.utime(path, ns=(used_at, used_at))
        except FileNotFoundError:
            return False
        return True

    def remove(self, entry: CacheEntry) -> None:
        self.path_of(entry).unlink(missing_ok=True)

    @contextmanager
    def _locked(self) -> Iterator[BinaryIO]:
        """The ledger, which holds at least the size of all entries. Its lock admits one writer."""
        self.create()  # someone may have deleted the folder to empty it
        with open(self.root / "size", "a+b", buffering=0, opener=open_private) as ledger:
            fcntl.flock(ledger, fcntl.LOCK_EX)
            (self.root / "partial").unlink(missing_ok=True)  # of a worker that was killed
            yield ledger

    def _room(self, total: int) -> int:
        disk = shutil.disk_usage(self.root)
        spared = min(LEAST_FREE_BYTES, int(disk.total * LEAST_FREE_SHARE))
        return min(self._max_bytes - total, disk.free - spared)

    def _evict(self, size: int, older_than: int) -> int:
        """Drops the oldest entries if that makes room for `size`. Returns what the rest take."""
        files = sorted(self._files())
        total = sum(file.size for file in files)
        older = [file for file in files if file.used_at < older_than]
        limit = total + self._room(total)
        if not 0 < total + size - limit <= sum(file.size for file in older):
            return total
        for file in older:
            if total + size <= limit * SHARE_AFTER_EVICTION:
                break
            file.path.unlink(missing_ok=True)
            total -= file.size
            with suppress(OSError):  # it holds others
                file.path.parent.rmdir()
        return total

    def _files(self) -> Iterator[_File]:
        for path in self.root.glob(f"{ENTRY_DIRECTORIES}/*"):
            with suppress(FileNotFoundError):
                stat = path.lstat()
                yield _File(stat.st_mtime_ns, stat.st_size + OVERHEAD_BYTES, path)


def open_private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


def _read_ledger(ledger: BinaryIO) -> int | None:
    ledger.seek(0)
    text = ledger.read(20)
    return int(text) if text.isdigit() else None


def _write_ledger(ledger: BinaryIO, total: int) -> None:
    ledger.truncate(0)
    ledger.write(b"%d" % total)
