"""Downloads that resume, are checked, and appear whole or not at all."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import httpx

from gallery.cancellation import current_cancellation
from gallery.errors import GalleryError
from gallery.transfer.contents import fault_of, stand_in_at
from gallery.transfer.network import HttpClient, explaining_http_errors
from gallery.uris import local_path, without_password

MAX_FRUITLESS_ATTEMPTS = 3
CHUNK_BYTES = 1 << 20
# The hub's CDN refuses to send more than this in one response, and answers 400.
MAX_UNRANGED_BYTES = 50_000_000_000
RANGE_BYTES = (1 << 30, 1 << 26)  # the second is for a host that refuses the first

_NEEDS_RANGE = (httpx.codes.BAD_REQUEST, httpx.codes.REQUEST_ENTITY_TOO_LARGE)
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
            while chunk := file.read(CHUNK_BYTES):
                current_cancellation().check()
                start.update(chunk)
        return start.hexdigest() == self.digest


def probe(network: HttpClient, url: str, sha256: str) -> RemoteFile:
    """Finds the file's size. It asks with GET, since signed URLs refuse HEAD."""
    if path := local_path(url):
        network.trust.check_file(url)
        stat = path.stat()
        return RemoteFile(url, stat.st_size, sha256, version=str(stat.st_mtime_ns))
    with explaining_http_errors(url):
        try:
            with network.open(url, _AS_STORED) as response:
                size = _content_length(response)
        except httpx.HTTPStatusError as error:
            if error.response.status_code not in _NEEDS_RANGE:
                raise
            with network.open(url, _AS_STORED | {"Range": "bytes=0-0"}) as response:
                size = _extent(response, 0)[1]
    version = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
    return RemoteFile(url, size, sha256, version=version)


def _content_length(response: httpx.Response) -> int | None:
    headers = response.headers
    length = "" if "Content-Encoding" in headers else headers.get("Content-Length", "")
    return int(length) if length.isdecimal() else None


def _extent(response: httpx.Response, offset: int) -> tuple[int, int | None]:
    """Where in the file the response starts, and the whole file's size if it says."""
    if response.status_code != httpx.codes.PARTIAL_CONTENT:
        return 0, _content_length(response)
    sent = response.headers.get("Content-Range", "")
    if not (found := re.fullmatch(r"bytes (\d{1,19})-\d+/(?:(\d{1,19})|\*)", sent)):
        return offset, None
    if int(found[1]) > offset:
        raise httpx.RemoteProtocolError("the host sent another range than was asked for")
    return int(found[1]), int(found[2]) if found[2] else None


def bytes_on_disk(destination: Path) -> int:
    """The number of bytes that an earlier attempt at this download left."""
    paths = (destination, _partial_path(destination))
    return max((path.stat().st_size for path in paths if path.exists()), default=0)


def download(
    network: HttpClient,
    remote: RemoteFile,
    destination: Path,
    on_bytes: Callable[[int], None],
    filename: str = "",
) -> None:
    """`on_bytes` hears how much of the file is there, which falls if it must start over.

    `filename` tells what kind of file it is, if the destination's name does not.
    """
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
        if (fault := _fault(remote, partial, filename or destination.name)) is None:
            partial.replace(destination)
            on_bytes(destination.stat().st_size)
            return
        partial.unlink()
    raise GalleryError(f"{without_password(remote.url)} {fault} The download was discarded.")


def _fault(remote: RemoteFile, path: Path, filename: str) -> str | None:
    if remote.matches(path):
        return None if remote.digest else fault_of(path, filename)
    if other := stand_in_at(path, filename):
        return other
    size, cut = path.stat().st_size, ""
    if size < (remote.size or 0):
        cut = f"is incomplete, with {size:,} of {remote.size:,} bytes, and "
    return (
        f"{cut}does not match its {'checksum' if remote.digest else 'size'}. Try again; if it "
        "recurs, the file has changed since it was listed, or a proxy or mirror serves other bytes."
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
    spans: list[int | None] = [*RANGE_BYTES]  # the most to ask for at once, until it is refused
    if (remote.size or 0) <= MAX_UNRANGED_BYTES:
        spans.insert(0, None)
    while remote.size is None or partial.stat().st_size < remote.size:
        try:
            if _receive(network, remote, partial, spans[0], on_bytes):
                return
            furthest = max(furthest, partial.stat().st_size)
        except httpx.HTTPStatusError as error:
            status = error.response.status_code
            if status in _NEEDS_RANGE and len(spans) > 1:
                del spans[0]
            elif status == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE and partial.stat().st_size:
                partial.write_bytes(b"")
                if (fruitless := fruitless + 1) >= MAX_FRUITLESS_ATTEMPTS:
                    raise
            else:
                raise
        except (httpx.ReadError, httpx.ReadTimeout, httpx.RemoteProtocolError) as error:
            reached = partial.stat().st_size
            fruitless = 0 if reached > furthest else fruitless + 1
            furthest = max(furthest, reached)
            if fruitless >= MAX_FRUITLESS_ATTEMPTS:
                whole = f" of {remote.size:,}" if remote.size else ""
                raise httpx.ReadError(
                    f"the file is incomplete, with {reached:,}{whole} bytes: {error}"
                ) from error


def _receive(
    network: HttpClient,
    remote: RemoteFile,
    partial: Path,
    span: int | None,
    on_bytes: Callable[[int], None],
) -> bool:
    """Takes one response. False if it was a range, and more is to come."""
    offset, cancellation = partial.stat().st_size, current_cancellation()
    with (
        _open_at(network, remote, offset, span) as (start, total, chunks),
        partial.open("r+b") as file,
    ):
        file.truncate(file.seek(start))
        for chunk in chunks:
            cancellation.check()
            file.write(chunk)
            file.flush()  # so that a stalled download has on disk what it has reported
            if remote.size is not None and file.tell() > remote.size:
                return True  # it cannot match any more, and it may never end
            on_bytes(file.tell())
        if total is None or file.tell() >= total:
            return True
        if file.tell() <= offset:
            raise httpx.RemoteProtocolError("the host sent nothing new")
        return False


@contextmanager
def _open_at(
    network: HttpClient, remote: RemoteFile, offset: int, span: int | None
) -> Iterator[tuple[int, int | None, Iterator[bytes]]]:
    """Where the chunks start, the whole file's size if they are a range of it, and the chunks."""
    if path := local_path(remote.url):
        network.trust.check_file(remote.url)
        with path.open("rb") as file:
            file.seek(offset)
            yield offset, None, iter(lambda: file.read(CHUNK_BYTES), b"")
        return
    headers = dict(_AS_STORED)
    if offset or span:
        last = min(offset + span, remote.size or offset + span) - 1 if span else ""
        headers["Range"] = f"bytes={offset}-{last}"
    # With no checksum, nothing else would notice the halves of two versions.
    if offset and not remote.digest and re.fullmatch(r"(?!W/)[ -~]+", remote.version):
        headers["If-Range"] = remote.version
    with network.open(remote.url, headers) as response:
        start, total = _extent(response, offset)
        is_range = response.status_code == httpx.codes.PARTIAL_CONTENT
        yield start, (total or remote.size) if is_range else None, response.iter_bytes()
