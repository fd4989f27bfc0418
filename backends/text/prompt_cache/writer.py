"""The thread that changes the folder. What waits for it takes a bounded amount of memory."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from backends.text.batching.cache import State
from backends.text.prompt_cache.chain import CacheEntry
from backends.text.prompt_cache.faults import Faults
from backends.text.prompt_cache.folder import CacheFolder

MOST_PENDING_BYTES = 256 * 2**20  # and the entry that passes this
LEAST_TASK_BYTES = 2**16  # so that the number of tasks is bounded too
MOST_REMEMBERED = 4096


@dataclass
class Use:
    """One request's use of the folder."""

    started_at: int = field(default_factory=time.time_ns)
    has_failed: bool = False  # an entry was not written, so those after it would be useless

    def time_of(self, entry: CacheEntry) -> int:
        """The later in a prompt, the older, so that a chain is evicted from its end."""
        return self.started_at - entry.start * 10


class Writer:
    def __init__(self, folder: CacheFolder, faults: Faults) -> None:
        self._folder, self._faults = folder, faults
        self._thread = ThreadPoolExecutor(1, "prompt-cache-writer")
        self._progress = threading.Condition()
        self._pending_bytes = 0
        self._written_at: OrderedDict[CacheEntry, float] = OrderedDict()  # infinity until it is
        self._submit(folder.tidy)

    @property
    def is_idle(self) -> bool:
        return not self._pending_bytes

    @property
    def has_room(self) -> bool:
        return self._pending_bytes < MOST_PENDING_BYTES

    def wait_for_room(self, seconds: float) -> None:
        with self._progress:
            self._progress.wait_for(lambda: self.has_room, seconds)

    def has_written(self, entry: CacheEntry, since: float) -> bool:
        """Or is about to. A look at the folder at that time may have missed it."""
        with self._progress:
            return self._written_at.get(entry, -math.inf) >= since

    def write(self, use: Use, entry: CacheEntry, tokens: bytes, state: State) -> None:
        self._remember(entry, math.inf)
        self._submit(partial(self._write, use, entry, tokens, state), len(state))

    def keep(self, use: Use, checkpoint: CacheEntry, state: State) -> None:
        """Writes one that was in the folder before only if it has been evicted."""

        def touch_or_write() -> None:
            if not self._folder.touch(checkpoint, use.time_of(checkpoint)):
                self._write(use, checkpoint, b"", state)

        self._submit(touch_or_write, len(state))

    def touch(self, use: Use, entries: Sequence[CacheEntry]) -> None:
        def touch_all() -> None:
            for entry in entries:
                self._folder.touch(entry, use.time_of(entry))

        if entries and self.has_room:
            self._submit(touch_all)

    def remove(self, entry: CacheEntry) -> None:
        self._submit(partial(self._folder.remove, entry))

    def _write(self, use: Use, entry: CacheEntry, tokens: bytes, state: State) -> None:
        is_written = False
        try:
            if not use.has_failed:
                is_written = self._folder.write(entry, tokens, state, use.time_of(entry))
                if not is_written:
                    self._faults.note_too_small()
        finally:
            use.has_failed = not is_written
            self._remember(entry, time.monotonic() if is_written else -math.inf)

    def _remember(self, entry: CacheEntry, written_at: float) -> None:
        with self._progress:
            self._written_at[entry] = written_at
            self._written_at.move_to_end(entry)
            if len(self._written_at) > MOST_REMEMBERED:
                self._written_at.popitem(last=False)

    def _submit(self, task: Callable[[], None], size: int = 0) -> None:
        size = max(size, LEAST_TASK_BYTES)
        with self._progress:
            self._pending_bytes += size
        self._thread.submit(self._run, task, size)

    def _run(self, task: Callable[[], None], size: int) -> None:
        try:
            task()
        except OSError as error:
            self._faults.note_write_failure(error.strerror)
        finally:
            with self._progress:
                self._pending_bytes -= size
                self._progress.notify_all()
