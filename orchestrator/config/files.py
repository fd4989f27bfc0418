"""Reading files in a way that can later tell whether any of them has changed."""

import time
from pathlib import Path

from gallery.yaml_reader import YamlDocument, read_yaml

MAX_TEMPLATE_MB = 1

# File times are coarse, so a second write this soon after the first may not change them.
_CLOCK_TICK_NS = 20_000_000


class UnreadableTemplate(Exception):
    """Its message names the file, the cause and the way out."""


class WatchedFiles:
    """Remembers each file that was read or looked for, absent ones too."""

    def __init__(self) -> None:
        self._stamps: dict[Path, object] = {}
        self._existence: dict[Path, bool] = {}

    def changed(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self._stamps.items()) or any(
            _exists(path) != existed for path, existed in self._existence.items()
        )

    def exists(self, path: Path) -> bool:
        return self._existence.setdefault(path, _exists(path))

    def watch(self, path: Path) -> None:
        """For a file that the caller is about to read."""
        self._stamps[path] = _stamp(path)

    def yaml(self, path: Path) -> YamlDocument:
        self.watch(path)
        return read_yaml(path)

    def template(self, path: Path) -> str | None:
        """The file's text with its line endings as they are, or None if there is no such file."""
        if self._stamps.setdefault(path, _stamp(path)) is None or not path.is_file():
            return None
        try:
            if path.stat().st_size > MAX_TEMPLATE_MB * 1_000_000:
                raise UnreadableTemplate(f"{path} is larger than {MAX_TEMPLATE_MB} MB. Shorten it.")
            return path.read_bytes().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise UnreadableTemplate(f"{path} is not UTF-8. Save it as UTF-8.") from None
        except OSError as error:
            raise UnreadableTemplate(cannot_read(path, error)) from None


def cannot_read(path: Path, error: OSError) -> str:
    return f"{path} cannot be read ({error.strerror}). Check that it exists, and its permissions."


def _stamp(path: Path) -> object:
    try:
        stat = path.stat()
    except (OSError, ValueError):  # ValueError: a NUL in the name
        return None
    if abs(time.time_ns() - stat.st_mtime_ns) < _CLOCK_TICK_NS:
        return object()  # equal to nothing, so the file is read again
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _exists(path: Path) -> bool:
    return _stamp(path) is not None
