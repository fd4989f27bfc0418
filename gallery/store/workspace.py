"""A hidden folder in which one process at a time works on a model."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from gallery.errors import GalleryError
from gallery.progress import OnProgress, Progress


@contextmanager
def locked_workspace(root: Path, on_progress: OnProgress) -> Iterator[Path]:
    """Yields an empty folder, or the one that an unfinished job left.

    It is deleted when the job succeeds. After a failure its files stay, to be resumed.
    """
    if root.is_symlink():
        raise GalleryError(f"{root} is a link, and Podium needs that name. Delete the link.")
    lock_path, files = root / "lock", root / "files"
    with _acquire(lock_path, on_progress):
        try:
            files.mkdir(exist_ok=True)
            yield files
            shutil.rmtree(files)
        finally:
            if not any(path.is_file() for path in files.rglob("*")):
                shutil.rmtree(files, ignore_errors=True)
            lock_path.unlink(missing_ok=True)
            with suppress(OSError):  # files stayed, or the next job has already moved in
                root.rmdir()


def _acquire(lock_path: Path, on_progress: OnProgress) -> IO[bytes]:
    """The kernel frees the lock when its holder dies, so a killed job blocks nobody."""
    while True:
        with suppress(FileExistsError):
            lock_path.parent.mkdir()
        # The holder deletes the lock as it leaves. A lock on a deleted file guards nothing.
        with suppress(FileNotFoundError), lock_path.open("ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                on_progress(Progress("waiting", 0, 0, "bytes"))
                fcntl.flock(lock, fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(lock.fileno()), lock_path.stat()):
                return os.fdopen(os.dup(lock.fileno()), "ab")
