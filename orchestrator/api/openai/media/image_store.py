"""Keeps generated images in memory for a while, under names that cannot be guessed."""

import secrets
import time
from collections import OrderedDict
from collections.abc import Callable

KEEP_SECONDS = 3600
MAX_BYTES = 256 * 2**20  # twice the largest reply


class ImageStore:
    def __init__(
        self, max_bytes: int = MAX_BYTES, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._max_bytes = max_bytes
        self._clock = clock
        self._images: OrderedDict[str, tuple[float, bytes]] = OrderedDict()  # the oldest first
        self._num_bytes = 0

    def add(self, png: bytes) -> str:
        name = f"{secrets.token_urlsafe(24)}.png"
        self._images[name] = (self._clock() + KEEP_SECONDS, png)
        self._num_bytes += len(png)
        self._forget_old()
        return name

    def get(self, name: str) -> bytes | None:
        self._forget_old()
        return self._images[name][1] if name in self._images else None

    def _forget_old(self) -> None:
        while self._images:
            expiry, png = next(iter(self._images.values()))
            if expiry > self._clock() and self._num_bytes <= self._max_bytes:
                return
            self._images.popitem(last=False)
            self._num_bytes -= len(png)
