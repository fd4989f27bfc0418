"""Copies a remote GGUF's header into a sparse file of the full size, for llama.cpp's dry run."""

import os
import re
from contextlib import suppress
from pathlib import Path

import httpx

from gallery.errors import GalleryError, explaining_file_errors
from gallery.gguf_file import read_gguf
from gallery.transfer.network import HttpClient, explaining_http_errors
from gallery.transfer.trust import TrustPolicy
from gallery.uris import local_path, url_of, without_password

FIRST_BYTES = 2**16  # each later request doubles what there is
MOST_BYTES = 2**27  # the largest vocabularies take about 16 MB


def copy_header(uri: str, trust: TrustPolicy, path: Path) -> int:
    """Returns the size of the whole file."""
    shown = without_password(uri)
    with explaining_file_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if source := local_path(uri):
            trust.check_file(uri)
            path.symlink_to(source.absolute())
            return source.stat().st_size
        url = url_of(uri)
        with explaining_http_errors(url), HttpClient(trust) as network, path.open("wb", 0) as file:
            while (start := file.tell()) < MOST_BYTES:
                content, size = _read_range(network, url, start, max(start, FIRST_BYTES))
                if not start and not content.startswith(b"GGUF"):
                    break
                file.write(content)
                if _holds_header(path, is_whole=file.tell() >= size):
                    os.truncate(path, size)
                    return size
                if file.tell() >= size:
                    break
    raise GalleryError(f"{shown} is not a GGUF file, or is damaged. Check the address.")


def _holds_header(path: Path, *, is_whole: bool) -> bool:
    with suppress(GalleryError):
        # The first part of a split model may have no tensors, and then it is all header.
        return bool(read_gguf(path).tensors) or is_whole
    return False


def _read_range(network: HttpClient, url: str, start: int, count: int) -> tuple[bytes, int]:
    headers = {"Range": f"bytes={start}-{start + count - 1}", "Accept-Encoding": "identity"}
    with network.open(url, headers) as response:
        given = response.headers.get("Content-Range", "")
        found = re.fullmatch(rf"bytes {start}-\d+/(\d{{1,18}})", given)
        content = bytearray()
        if found and response.status_code == httpx.codes.PARTIAL_CONTENT:
            for chunk in response.iter_raw():
                content += chunk
                if len(content) > count:  # it sends more than it was asked for
                    break
        if not (found and content):
            raise GalleryError(
                f"The host of {without_password(url)} sends only whole files, so its header was "
                "not read. Install the model, and run `podium doctor`."
            )
        return bytes(content[:count]), int(found[1])
