"""Tells whether a model's files are still those that its worker loaded."""

from pathlib import Path
from stat import S_ISDIR


class FileIdentities:
    def __init__(self) -> None:
        self._last_seen: dict[Path, object] = {}

    def of(self, path: Path) -> object:
        """None if there is no such file. One that cannot be looked at counts as unchanged."""
        try:
            status = path.stat()
        except FileNotFoundError:
            self._last_seen.pop(path, None)
        except OSError:
            pass
        else:
            # A folder's time changes with any stray file in it.
            changes = () if S_ISDIR(status.st_mode) else (status.st_size, status.st_mtime_ns)
            self._last_seen[path] = (status.st_ino, *changes)
        return self._last_seen.get(path)
