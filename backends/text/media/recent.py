"""A cache of what was used last, within a budget of bytes."""

import threading
from collections import OrderedDict
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """Any thread may use it."""

    def __init__(self, budget_bytes: int) -> None:
        self._budget_bytes = self._free_bytes = budget_bytes
        self._entries: OrderedDict[bytes, tuple[T, int]] = OrderedDict()  # the oldest first
        self._lock = threading.Lock()

    def get(self, key: bytes) -> T | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: bytes, value: T, num_bytes: int) -> None:
        with self._lock:
            if key in self._entries or num_bytes > self._budget_bytes:
                return
            self._entries[key] = value, num_bytes
            self._free_bytes -= num_bytes
            while self._free_bytes < 0:
                _, (_, freed) = self._entries.popitem(last=False)
                self._free_bytes += freed
