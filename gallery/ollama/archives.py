"""Takes a GGUF file out of a container image's layer, which is a tar archive."""

import shutil
import tarfile
import zlib
from pathlib import Path, PurePosixPath

from gallery.errors import GalleryError
from gallery.sources.entry import GalleryFile
from gallery.store.disk import require_free_space, sha256_of
from gallery.uris import is_projector


def extract_gguf(layer: Path, wanted: GalleryFile) -> tuple[Path, str]:
    """The member of that name, or else the largest, with its SHA-256. No member's path is used."""
    path = layer.with_suffix(".member")
    try:
        with tarfile.open(layer) as tar:
            member = _chosen(tar.getmembers(), PurePosixPath(wanted.filename).name)
            if not (member and (content := tar.extractfile(member))):
                raise GalleryError(f"{wanted.uri} holds no GGUF file. Choose another image.")
            require_free_space(layer.parent, member.size)
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise GalleryError(f"{wanted.uri} cannot be unpacked ({error}). Tell its maker.") from error
    if (sha256 := sha256_of(path)) != (wanted.sha256 or sha256):
        raise GalleryError(
            f"{member.name} of {wanted.uri} does not match its checksum. Correct it."
        )
    return path, sha256


def _chosen(members: list[tarfile.TarInfo], name: str) -> tarfile.TarInfo | None:
    files = [member for member in members if member.isfile()]
    named = [file for file in files if PurePosixPath(file.name).name == name]
    models = [f for f in files if f.name.lower().endswith(".gguf") and not is_projector(f.name)]
    return max(named or models, key=lambda file: file.size, default=None)
