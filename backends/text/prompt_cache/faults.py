"""What goes wrong with the folder. It costs a warning in the log and in one reply, and no more."""

import logging
import time
from collections import deque
from pathlib import Path

log = logging.getLogger(__name__)

QUIET_SECONDS = 60  # before the same warning is given again


class Faults:
    """Any thread may call it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unreported: deque[str] = deque(maxlen=4)
        self._warned_at: dict[str, float] = {}

    def note_damage(self) -> None:
        self._warn("had a damaged entry, so those tokens were read anew.")

    def note_read_failure(self, cause: str | None) -> None:
        self._warn(f"cannot be read ({cause}), so the prompt was read anew. Check the disk.")

    def note_write_failure(self, cause: str | None) -> None:
        self._warn(f"cannot be written ({cause}). Free some space, or check its permissions.")

    def note_too_small(self) -> None:
        self._warn("is too small for a prompt's end. Raise --prompt-cache-size.")

    def take(self) -> list[str]:
        """For the compute thread. A client is not told where the folder is."""
        return [self._unreported.popleft() for _ in range(len(self._unreported))]

    def _warn(self, what: str) -> None:
        now = time.monotonic()
        if now - self._warned_at.get(what, -QUIET_SECONDS) >= QUIET_SECONDS:
            self._warned_at[what] = now
            log.warning("The prompt cache in %s %s", self._folder, what)
            self._unreported.append(f"The prompt cache on disk {what}")
