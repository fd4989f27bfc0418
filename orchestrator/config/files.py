"""Reading files in a way that can later tell whether any of them has changed."""

import errno
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gallery.yaml_reader import YamlDocument, read_yaml

MAX_TEMPLATE_MB = 1

# File times are coarse, so a second write this soon after the first may not change them.
_CLOCK_TICK_NS = 20_000_000
# These are about the file. Any other, such as a lack of descriptors, may be over in a moment.
_LASTING_ERRORS = frozenset(
    {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG}
    | {errno.EACCES, errno.EPERM}
)


class UnreadableTemplate(Exception):
    """Its message names the file, the cause and the way out."""


class WatchedFiles:
    """Remembers each file that was read or looked for, absent ones too."""

    def __init__(self) -> None:
        self.interrupted = False  # a passing fault hid one, so what was read may be wrong
        self._stamps: dict[Path, object] = {}
        self._existence: dict[Path, bool] = {}

    def changed(self) -> bool:
        """A file that cannot be looked at just now has not."""
        try:
            return (
                self.interrupted
                or any(_stamp(path) != stamp for path, stamp in self._stamps.items())
                or any(_exists(path) != existed for path, existed in self._existence.items())
            )
        except OSError:
            return False

    def exists(self, path: Path) -> bool:
        return self._existence.setdefault(path, self._look_at(path) is not None)

    def watch(self, path: Path) -> None:
        """For a file that the caller is about to read."""
        self._stamps[path] = self._look_at(path)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Notes a passing fault on its way out."""
        try:
            yield
        except OSError as error:
            self.interrupted |= is_passing(error)
            raise

    def yaml(self, path: Path) -> YamlDocument:
        self.watch(path)
        with self.reading():
            return read_yaml(path)

    def template(self, path: Path) -> str | None:
        """The file's text with its line endings as they are, or None if there is no such file."""
        if self._stamps.setdefault(path, self._look_at(path)) is None:
            return None
        try:
            with self.reading():
                return _read_template(path) if path.is_file() else None
        except UnicodeDecodeError:
            raise UnreadableTemplate(f"{path} is not UTF-8. Save it as UTF-8.") from None
        except OSError as error:
            raise UnreadableTemplate(cannot_read(path, error)) from None

    def _look_at(self, path: Path) -> object:
        try:
            return _stamp(path)
        except OSError:
            self.interrupted = True
            return None


def is_passing(error: OSError) -> bool:
    return error.errno not in _LASTING_ERRORS


def cannot_read(path: Path, error: OSError) -> str:
    advice = (
        "It will be tried again."
        if is_passing(error)
        else "Check that it exists, and its permissions."
    )
    return f"{path} cannot be read ({error.strerror}). {advice}"


def _read_template(path: Path) -> str:
    if path.stat().st_size > MAX_TEMPLATE_MB * 1_000_000:
        raise UnreadableTemplate(f"{path} is larger than {MAX_TEMPLATE_MB} MB. Shorten it.")
    return path.read_bytes().decode("utf-8-sig")


def _stamp(path: Path) -> object:
    """None if there is no such file. Raises OSError for a passing fault."""
    try:
        stat = path.stat()
    except ValueError:  # a NUL in the name
        return None
    except OSError as error:
        if is_passing(error):
            raise
        return None
    if abs(time.time_ns() - stat.st_mtime_ns) < _CLOCK_TICK_NS:
        return object()  # equal to nothing, so the file is read again
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _exists(path: Path) -> bool:
    return _stamp(path) is not None
