"""Disk operations: the check for free space, atomic writes and checksums."""

import hashlib
import os
import shutil
from pathlib import Path

from gallery.cancellation import current_cancellation
from gallery.errors import GalleryError


def user_cache() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(home, "podium").absolute()


def require_free_space(folder: Path, needed_bytes: int) -> None:
    free_bytes = shutil.disk_usage(folder).free
    if free_bytes < needed_bytes:
        raise GalleryError(
            f"This needs {needed_bytes / 1e6:,.0f} MB while it works, but the disk that holds "
            f"{folder} has {free_bytes / 1e6:,.0f} MB free. Free some, or choose another folder."
        )


def publish(finished: Path, destination: Path) -> None:
    """Move a file into place so that even a power cut leaves it whole or absent."""
    with finished.open("rb") as file:
        os.fsync(file.fileno())
    destination.parent.mkdir(parents=True, exist_ok=True)
    finished.replace(destination)


def publish_text(text: str, destination: Path, workspace: Path) -> None:
    draft = workspace / "text.partial"
    draft.write_bytes(text.encode())
    publish(draft, destination)


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise already_exists(path)


def already_exists(path: Path) -> GalleryError:
    return GalleryError(f"{path} already exists and will not be overwritten. Move it away.")


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            current_cancellation().check()
            digest.update(chunk)
    return digest.hexdigest()
