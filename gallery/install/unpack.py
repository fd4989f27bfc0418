"""Step 4, unpack: extract the fetched archives, which are not trusted, within the workspace."""

import logging
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from gallery.errors import GalleryError
from gallery.install.fetch import FetchedFile
from gallery.progress import OnProgress, Progress
from gallery.store.disk import require_free_space, sha256_of
from gallery.store.layout import destination, is_reserved, stays_inside

log = logging.getLogger(__name__)

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
MAX_MEMBERS = 50_000
MAX_GROWTH = 100
ALWAYS_ALLOWED_BYTES = 100_000_000

_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, RuntimeError)

# A member's name, its size, and its content unless it is a folder.
_Member = tuple[str, int, IO[bytes] | None]


def is_archive(filename: str) -> bool:
    return filename.lower().endswith(SUFFIXES)


def unpack_archives(
    files: Sequence[FetchedFile], folder: Path, workspace: Path, on_progress: OnProgress
) -> list[FetchedFile]:
    """The members of those files that are archives, named as if they lay beside them."""
    root = workspace / "unpacked"
    shutil.rmtree(root, ignore_errors=True)  # what a killed run left
    members = []
    for number, file in enumerate(file for file in files if is_archive(file.filename)):
        into = root / str(number)
        for member in unpack(file.path, file.filename, into, on_progress):
            filename = (Path(file.filename).parent / member).as_posix()
            if is_reserved(filename):
                log.warning(f"Left out {filename} of {file.filename}: that name is reserved.")
                continue
            sha256, place = sha256_of(into / member), destination(folder, filename)
            # Voices, for one, each bring a MODEL_CARD.
            if os.path.lexists(place) and not (place.is_file() and sha256_of(place) == sha256):
                log.warning(f"Kept {place}, though {file.filename} has another file of that name.")
            else:
                members.append(FetchedFile(filename, into / member, sha256))
    return members


def unpack(archive: Path, name: str, folder: Path, on_progress: OnProgress) -> list[Path]:
    """Writes the files into an empty `folder`, and returns their paths within it."""
    limit = max(archive.stat().st_size * MAX_GROWTH, ALWAYS_ALLOWED_BYTES)
    members = _zip_members if name.lower().endswith(".zip") else _tar_members
    paths, written = [], 0
    try:
        for count, (member, size, content) in enumerate(members(archive, name)):
            written += size
            if count == MAX_MEMBERS or written > limit:
                raise GalleryError(
                    f"{name} unpacks to more than {MAX_MEMBERS:,} files or {limit / 1e6:,.0f} MB, "
                    "and was refused. List its files in the gallery one by one."
                )
            if content is None:
                continue
            if not stays_inside(member):
                raise _refusal(name, member, "leads outside the models folder")
            path = folder / member
            path.parent.mkdir(parents=True, exist_ok=True)
            require_free_space(folder, size)
            with content, path.open("wb") as file:
                shutil.copyfileobj(content, file)
            paths.append(Path(member))
            on_progress(Progress("unpacking", written, 0, "bytes"))
    except _DAMAGE as error:
        raise GalleryError(f"{name} cannot be unpacked ({error}). Tell its publisher.") from error
    return list(dict.fromkeys(paths))


def _tar_members(archive: Path, name: str) -> Iterator[_Member]:
    with tarfile.open(archive) as tar:
        for member in tar:
            if not (member.isfile() or member.isdir()):
                raise _refusal(name, member.name, "is a link or a device")
            yield member.name, member.size, tar.extractfile(member)


def _zip_members(archive: Path, name: str) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            if stat.S_ISLNK(member.external_attr >> 16):
                raise _refusal(name, member.filename, "is a link or a device")
            content = None if member.is_dir() else zipped.open(member)
            yield member.filename, member.file_size, content


def _refusal(name: str, member: str, fault: str) -> GalleryError:
    return GalleryError(f"{name} was refused, because {member!r} {fault}. Tell its publisher.")
