"""Digests of a model's files. A file is read once, and its digest kept until it changes."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from backends.text.prompt_cache.entry_file import DamagedEntry, read_entry, write_entry
from backends.text.prompt_cache.folder import CacheFolder, open_private

CHUNK_BYTES = 4 * 2**20


def file_version(path: Path) -> tuple[int, ...]:
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def file_digest(
    path: Path, folder: CacheFolder, on_progress: Callable[[], None], *, read_only: bool
) -> bytes:
    note = folder.root / f"digest-{xxhash.xxh3_128_hexdigest(repr(file_version(path)).encode())}"
    with suppress(OSError, DamagedEntry):
        return read_entry(note)[1].tobytes()
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
            on_progress()
    if not read_only:
        with suppress(OSError):  # the first entry that cannot be written gives the warning
            folder.create()
            with open(note, "wb", opener=open_private) as file:
                write_entry(file, note.name, b"", np.frombuffer(digest.digest(), np.uint8))
    return digest.digest()
