"""The paths of a model's files, and the checks that keep them inside the models folder."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from gallery.errors import GalleryError, UntrustedSource

# No separator, and no leading dot, which would hide the model. The longest file name made from
# a name must still fit the usual limit of 255 bytes.
NAME = re.compile(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*")
MAX_NAME_BYTES = 200
NOT_UTF8 = re.compile(r"[\ud800-\udfff]")  # how Python holds such bytes of a name or an argument
_BLOB = re.compile(r"ollama/sha256-([0-9a-f]{64})\.gguf")


def is_valid_name(name: str) -> bool:
    is_plain = NAME.fullmatch(name) is not None and not NOT_UTF8.search(name)
    return is_plain and len(name.encode()) <= MAX_NAME_BYTES


def flat_name(name: str) -> str:
    """`owner/model` is `owner__model`, as in LocalAI. A path is left as it is, to be refused."""
    return name.replace("/", "__") if stays_inside(name) else name


def blob_name(sha256: str) -> str:
    """The path in the models folder of a file that is known by its digest."""
    return f"ollama/sha256-{sha256}.gguf"


def blob_sha256(filename: str) -> str | None:
    return found[1] if (found := _BLOB.fullmatch(filename)) else None


def is_store_link(path: Path) -> bool:
    """Whether it is a link to a blob of an Ollama store, as an install makes to spare a copy."""
    return path.is_symlink() and path.readlink().match("blobs/sha256[-:]*")


def stays_inside(filename: str) -> bool:
    """Whether a path, read as text, names something below the folder that it starts from."""
    path = Path(filename)
    is_printable = not re.search(r"[\\\x00-\x1f\ud800-\udfff]", filename)
    return is_printable and bool(path.parts) and not path.is_absolute() and ".." not in path.parts


def is_reserved(filename: str) -> bool:
    """Whether a download of this name could pass for a model's YAML, a record or a workspace."""
    first = Path(filename).parts[0].lower()
    return first.startswith(".") or first.endswith((".yaml", ".yml"))


def check_filename(filename: str) -> None:
    if not stays_inside(filename):
        raise UntrustedSource(f"{filename!r} is outside the models folder. Give a path within it.")
    if is_reserved(filename):
        raise UntrustedSource(
            f"{filename!r} is hidden or is YAML, and the models folder keeps such names for "
            "itself. Rename the file, or put it in a subfolder."
        )


def destination(folder: Path, filename: str) -> Path:
    """The path to write to, for a file name that is not trusted."""
    check_filename(filename)
    if not _holds(folder, folder / filename):
        raise UntrustedSource(
            f"{filename!r} leads through a link to a place outside the models folder. "
            "Replace the link with a folder."
        )
    return folder / filename


def _holds(folder: Path, path: Path) -> bool:
    return Path(os.path.realpath(path.parent)).is_relative_to(folder.resolve())


@dataclass(frozen=True)
class ModelPaths:
    folder: Path
    name: str

    def __post_init__(self) -> None:
        if not is_valid_name(self.name):
            raise GalleryError(
                f"{self.name!r} cannot name a model's files. Use a UTF-8 name of at most "
                f"{MAX_NAME_BYTES} bytes that holds no slash and does not start with a dot."
            )

    @property
    def config(self) -> Path:
        return self.folder / f"{self.name}.yaml"

    @property
    def weights(self) -> Path:
        return self.folder / f"{self.name}.gguf"

    @property
    def record(self) -> Path:
        return self.folder / f"._gallery_{self.name}.yaml"

    @property
    def workspace(self) -> Path:
        return self.folder / f".install-{self.name}"

    def recorded_path(self, filename: str) -> Path:
        """A path from the install record, which anything may have written."""
        path = self.folder / filename
        if "\0" in filename or ".." in Path(filename).parts or not self.holds(path):
            raise GalleryError(
                f"{self.record} names {filename!r}, which is outside the models folder. "
                "Take that entry out of the record."
            )
        return path

    def holds(self, path: Path) -> bool:
        return _holds(self.folder, path)
