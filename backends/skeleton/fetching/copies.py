"""Where an offered file lies in the models folder, and whether it was fetched.

Each folder that has fetched files has a `.fetched/` in it, with their records and partial files. A
file without a record is the machine's own, and so is one that has been edited since it came.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import CannotLoad

STATE_FOLDER = ".fetched"
# Holds the copies of files whose own paths lead out of the models folder.
OUTSIDE_FOLDER = "from-controller"
MOST_VERSIONS = 8  # each controller has its own for the same content


@dataclass
class CopyRecord:
    name: str
    size: int
    sha256: str
    identity: list[int]  # of the copy; while it is the same, the copy need not be hashed
    versions: list[str]  # the OfferedFile.version that are known to have this content


def identity_of(path: Path) -> list[int]:
    status = path.lstat()
    return [status.st_size, status.st_mtime_ns]


def state_file(path: Path, suffix: str) -> Path:
    return path.parent / STATE_FOLDER / f"{path.name[:40]}-{_short_hash(path.name)}{suffix}"


def open_inside(path: str, flags: int) -> int:
    """An `opener` that follows no link, which could lead out of the models folder."""
    return os.open(path, flags | os.O_CREAT | os.O_NOFOLLOW, 0o666)


@dataclass(frozen=True, eq=False)
class LocalCopy:
    path: Path
    offered: pb.OfferedFile

    @property
    def partial(self) -> Path:
        return state_file(self.path, ".partial")

    @property
    def held_bytes(self) -> int:
        """What its partial file has. One that is too long is of other content."""
        size = self.partial.lstat().st_size if os.path.lexists(self.partial) else 0
        return size if size <= self.offered.size else 0

    @property
    def exists(self) -> bool:
        return os.path.lexists(self.path)

    @property
    def record(self) -> CopyRecord | None:
        try:
            return CopyRecord(**json.loads(state_file(self.path, ".json").read_bytes()))
        except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            return None

    @property
    def is_own(self) -> bool:
        return self.exists and self.record is None

    @property
    def has_offered_size(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size == self.offered.size

    @property
    def is_current(self) -> bool:
        """As far as can be told without reading it."""
        if not (self.exists and (record := self.record)):
            return False
        return record.identity == identity_of(self.path) and self.offered.version in record.versions

    def write_record(self, sha256: str, file: Path, versions: list[str]) -> None:
        """`file` is the copy, or the partial file that is about to become it."""
        identity, size = identity_of(file), file.stat().st_size
        record = CopyRecord(self.path.name, size, sha256, identity, versions[-MOST_VERSIONS:])
        draft = state_file(self.path, ".draft")
        with open(draft, "wb", opener=open_inside) as output:
            output.write(json.dumps(asdict(record)).encode())
            output.flush()
            os.fsync(output.fileno())
        draft.replace(state_file(self.path, ".json"))

    def forget(self) -> None:
        state_file(self.path, ".json").unlink(missing_ok=True)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        self.forget()


class ModelPlace:
    """Where one path of a load lies: a file with its other parts, or a folder."""

    def __init__(self, folder: Path, offered: pb.OfferedPath) -> None:
        self._folder = folder
        written = folder / offered.path
        self.is_moved = not (self._holds(written) and self._holds(written.parent))
        if self.is_moved:
            parent = folder / OUTSIDE_FOLDER / _short_hash(str(Path(offered.path).parent))
        else:
            parent = Path(os.path.realpath(written.parent))
        self.path = parent / written.name
        files = offered.files
        if self.is_moved and os.path.exists(written):  # noqa: PTH110
            self.path, self.is_moved, files = written, False, pb.OfferedPath().files
        self.copies = [LocalCopy(parent / _checked(file.name), file) for file in files]

    def check_writes(self) -> None:
        for path in (self.path, *(copy.path for copy in self.copies if not copy.is_own)):
            if not (self._holds(path.parent) and self._holds(path.parent / STATE_FOLDER)):
                raise CannotLoad(
                    f"{path} cannot be fetched, as a link on its way leads out of the models "
                    "folder. Replace the link with a folder."
                )

    def leftovers(self) -> Iterator[LocalCopy]:
        """Untouched copies of files that the controller's folder no longer has."""
        offered = {copy.path for copy in self.copies}
        if not self.copies or self.path in offered:
            return
        for parent, _, names in os.walk(self.path):
            for path in {Path(parent, name) for name in names} - offered:
                copy = LocalCopy(path, pb.OfferedFile())
                with suppress(FileNotFoundError):  # another worker was quicker
                    if (record := copy.record) and record.identity == identity_of(path):
                        yield copy

    def _holds(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self._folder)


def _checked(name: str) -> Path:
    path = Path(name)
    if not path.parts or path.is_absolute() or {"..", STATE_FOLDER} & set(path.parts):
        raise CannotLoad(f"The controller offers {name!r}, which is no name in a models folder.")
    return path


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
