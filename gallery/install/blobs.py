"""The files that are known by their digest: those in the models folder, and a store's."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from gallery.errors import InvalidModel, explaining_file_errors
from gallery.ollama.store import OllamaStore, find_blob
from gallery.store.disk import publish, require_free_space, sha256_of
from gallery.store.layout import blob_name, blob_sha256, destination, is_reserved

_DIGEST = re.compile(r"sha256[:-]([0-9a-fA-F]{64})")


def parse_digest(digest: str) -> str:
    """The bare SHA-256."""
    if not (found := _DIGEST.fullmatch(digest)):
        raise InvalidModel(
            f"{digest[:100]!r} is an invalid digest. Write sha256: and 64 hexadecimal digits."
        )
    return found[1].lower()


class BlobUpload:
    """Takes a blob's bytes, and keeps them only if they match its digest."""

    def __init__(self, file: IO[bytes], sha256: str, path: Path) -> None:
        self._file, self._sha256, self._path = file, sha256, path
        self._hash = hashlib.sha256()

    def write(self, chunk: bytes) -> None:
        self._file.write(chunk)
        self._hash.update(chunk)

    def finish(self) -> None:
        if (actual := self._hash.hexdigest()) != self._sha256:
            raise InvalidModel(
                f"There is a digest mismatch: the bytes have sha256:{actual}, and were sent as "
                f"sha256:{self._sha256}. Send the file again."
            )
        self._file.flush()
        publish(Path(self._file.name), self._path)


@dataclass(frozen=True)
class Blobs:
    folder: Path
    stores: Sequence[OllamaStore] = ()

    def find(self, sha256: str) -> Path | None:
        own = self.folder / blob_name(sha256)
        return own if own.is_file() else find_blob(self.stores, sha256)

    def place(self, sha256: str) -> str:
        """Its path in the models folder, where a store's blob gets a link."""
        if (found := self.find(sha256)) is None:
            raise InvalidModel(f"There is no blob sha256:{sha256}. Upload it first.")
        with explaining_file_errors(self.folder):
            if found != (path := destination(self.folder, blob_name(sha256))):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)  # a link to a blob that Ollama has deleted
                path.symlink_to(found)
        return blob_name(sha256)

    def add(self, file: Path) -> str:
        """Its path in the models folder. It is copied only if neither that nor a store has it."""
        with explaining_file_errors(file):
            real, folder = file.parent.resolve() / file.name, self.folder.resolve()
            name = real.relative_to(folder).as_posix() if real.is_relative_to(folder) else ""
            if name and not is_reserved(name):
                return name
            if not self.find(sha256 := sha256_of(file)):
                with self.upload(sha256, file.stat().st_size) as upload, file.open("rb") as source:
                    shutil.copyfileobj(source, upload)
                    upload.finish()
        return self.place(sha256)

    @contextmanager
    def upload(self, sha256: str, size: int = 0) -> Iterator[BlobUpload]:
        """Nothing stays of one that is not finished."""
        with explaining_file_errors(self.folder), self.scratch() as scratch:
            require_free_space(scratch, size)
            with (scratch / "blob").open("wb") as file:
                yield BlobUpload(file, sha256, destination(self.folder, blob_name(sha256)))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder on the same disk."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".blob-", dir=self.folder) as scratch:
            yield Path(scratch)

    def join(self, parts: Sequence[str]) -> str:
        """Names the parts of a split GGUF so that llama.cpp finds them from the first."""
        if len(parts) == 1:
            return parts[0]
        stem = blob_name(hashlib.sha256(" ".join(parts).encode()).hexdigest()).removesuffix(".gguf")
        names = [f"{stem}-{n:05}-of-{len(parts):05}.gguf" for n in range(1, len(parts) + 1)]
        with explaining_file_errors(self.folder):
            for part, name in zip(parts, names, strict=True):
                if not os.path.lexists(path := destination(self.folder, name)):
                    os.link(self.folder / part, path, follow_symlinks=False)
            for part in filter(blob_sha256, parts):
                (self.folder / part).unlink(missing_ok=True)
        return names[0]
