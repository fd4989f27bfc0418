"""Downloads that resume, are checked, and appear whole or not at all."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import httpx

from gallery.errors import GalleryError
from gallery.transfer.network import HttpClient, explaining_http_errors
from gallery.uris import local_path, without_password

MAX_FRUITLESS_ATTEMPTS = 3
CHUNK_BYTES = 1 << 20

_AS_STORED = {"Accept-Encoding": "identity"}  # ranges count the bytes as they are sent


@dataclass(frozen=True)
class RemoteFile:
    url: str  # or a local path
    size: int | None
    digest: str  # empty if nobody gave one
    # A hub knows large files by their SHA-256, and small ones by Git's id for them.
    algorithm: Literal["sha256", "git"] = "sha256"
    version: str = ""  # changes when the file does

    def matches(self, path: Path) -> bool:
        size = path.stat().st_size
        if self.size not in (None, size):
            return False
        if not self.digest:
            return True
        start = hashlib.sha256()
        if self.algorithm == "git":
            start = hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: start).hexdigest() == self.digest


def probe(network: HttpClient, url: str, sha256: str) -> RemoteFile:
    """Finds the file's size. It asks with GET, since signed URLs refuse HEAD."""
    if path := local_path(url):
        network.trust.check_file(url)
        stat = path.stat()
        return RemoteFile(url, stat.st_size, sha256, version=str(stat.st_mtime_ns))
    with explaining_http_errors(url), network.open(url, _AS_STORED) as response:
        headers = response.headers
    length = "" if "Content-Encoding" in headers else headers.get("Content-Length", "")
    version = headers.get("ETag") or headers.get("Last-Modified", "")
    return RemoteFile(url, int(length) if length.isdecimal() else None, sha256, version=version)


def bytes_on_disk(destination: Path) -> int:
    """The number of bytes that an earlier attempt at this download left."""
    paths = (destination, _partial_path(destination))
    return max((path.stat().st_size for path in paths if path.exists()), default=0)


def download(
    network: HttpClient, remote: RemoteFile, destination: Path, on_bytes: Callable[[int], None]
) -> None:
    """`on_bytes` hears how much of the file is there, which falls if it must start over."""
    partial = _partial_path(destination)
    destination.parent.mkdir(parents=True, exist_ok=True)
    if destination.exists():
        destination.replace(partial)  # to be checked like any other leftover
    if not (remote.digest or remote.version):
        partial.unlink(missing_ok=True)  # nothing could tell whether it is of the same file

    # Leftover bytes may be damaged or of an older version, so they get a second, clean try.
    for _ in range(2 if partial.exists() else 1):
        with explaining_http_errors(remote.url):
            _complete(network, remote, partial, on_bytes)
        if remote.matches(partial):
            partial.replace(destination)
            on_bytes(destination.stat().st_size)
            return
        partial.unlink()
    raise GalleryError(
        f"{without_password(remote.url)} does not match its "
        f"{'checksum' if remote.digest else 'size'}, and was discarded. Try again; if it recurs, "
        "the file has changed since it was listed, or a proxy or mirror is serving other bytes."
    )


def _partial_path(destination: Path) -> Path:
    return destination.with_name(destination.name + ".partial")


def _complete(
    network: HttpClient, remote: RemoteFile, partial: Path, on_bytes: Callable[[int], None]
) -> None:
    """Reconnects after a break for as long as that gets further."""
    partial.touch()
    furthest = partial.stat().st_size
    fruitless = 0
    while remote.size is None or partial.stat().st_size < remote.size:
        try:
            _receive_rest(network, remote, partial, on_bytes)
            return
        except httpx.HTTPStatusError as error:
            if error.response.status_code != httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise
            if not partial.stat().st_size:
                raise
            partial.write_bytes(b"")
        except (httpx.ReadError, httpx.ReadTimeout, httpx.RemoteProtocolError):
            reached = partial.stat().st_size
            fruitless = 0 if reached > furthest else fruitless + 1
            furthest = max(furthest, reached)
            if fruitless == MAX_FRUITLESS_ATTEMPTS:
                raise


def _receive_rest(
    network: HttpClient, remote: RemoteFile, partial: Path, on_bytes: Callable[[int], None]
) -> None:
    with (
        _open_at(network, remote.url, partial.stat().st_size) as (resumed, chunks),
        partial.open("ab" if resumed else "wb") as file,
    ):
        for chunk in chunks:
            file.write(chunk)
            if remote.size is not None and file.tell() > remote.size:
                return  # it cannot match any more, and it may never end
            on_bytes(file.tell())


@contextmanager
def _open_at(network: HttpClient, url: str, offset: int) -> Iterator[tuple[bool, Iterator[bytes]]]:
    """Whether the chunks start at the offset, and not at the beginning; and the chunks."""
    if path := local_path(url):
        network.trust.check_file(url)
        with path.open("rb") as file:
            file.seek(offset)
            yield True, iter(lambda: file.read(CHUNK_BYTES), b"")
    else:
        headers = _AS_STORED | ({"Range": f"bytes={offset}-"} if offset else {})
        with network.open(url, headers) as response:
            yield response.status_code == httpx.codes.PARTIAL_CONTENT, response.iter_bytes()
