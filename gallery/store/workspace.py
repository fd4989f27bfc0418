"""A hidden folder in which one process at a time works on a model."""

import fcntl
import itertools
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from gallery.cancellation import Cancellation, current_cancellation, started_by
from gallery.errors import GalleryError
from gallery.progress import OnProgress, Progress

LOCK, FILES, REQUEST = "lock", "files", "request.json"
RETRY_SECONDS = 0.05

_holders: dict[Path, Cancellation | None] = {}  # of the workspaces that this process has locked


@contextmanager
def locked_workspace(root: Path, on_progress: OnProgress) -> Iterator[Path]:
    """Yields an empty folder, or the one that an unfinished job left.

    It is deleted when the job succeeds. After a failure its files stay, to be resumed.
    """
    if root.is_symlink():
        raise GalleryError(f"{root} is a link, and Podium needs that name. Delete the link.")
    lock_path, files = root / LOCK, root / FILES
    with _acquire(lock_path, on_progress):
        _holders[root] = started_by()
        try:
            files.mkdir(exist_ok=True)
            yield files
            shutil.rmtree(files)
        finally:
            if not any(path.is_file() for path in files.rglob("*")):
                shutil.rmtree(files, ignore_errors=True)
                (root / REQUEST).unlink(missing_ok=True)
            del _holders[root]
            lock_path.unlink(missing_ok=True)
            with suppress(OSError):  # files stayed, or the next job has already moved in
                root.rmdir()


def cancel_holder(root: Path) -> bool:
    """False unless work of this process has the lock, and can be cancelled."""
    if holder := _holders.get(root):
        holder.cancel()
    return holder is not None


def is_locked(root: Path) -> bool:
    with suppress(OSError), (root / LOCK).open("rb") as lock:
        return not _try_lock(lock, fcntl.LOCK_SH)
    return False


def _try_lock(lock: IO[bytes], mode: int) -> bool:
    try:
        fcntl.flock(lock, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _acquire(lock_path: Path, on_progress: OnProgress) -> IO[bytes]:
    """The kernel frees the lock when its holder dies, so a killed job blocks nobody."""
    while True:
        with suppress(FileExistsError):
            lock_path.parent.mkdir()
        # The holder deletes the lock as it leaves. A lock on a deleted file guards nothing.
        with suppress(FileNotFoundError), lock_path.open("ab") as lock:
            # A blocking call could not be cancelled. The first refusal may come of `is_locked`.
            for num_refusals in itertools.count():
                if _try_lock(lock, fcntl.LOCK_EX):
                    break
                if num_refusals == 1:
                    on_progress(Progress("waiting", 0, 0, "bytes"))
                current_cancellation().pause(RETRY_SECONDS)
            if os.path.samestat(os.fstat(lock.fileno()), lock_path.stat()):
                return os.fdopen(os.dup(lock.fileno()), "ab")
