"""Keeps the clients' connections from taking the file descriptors that the server needs itself."""

import logging
import resource
import time
from collections import OrderedDict
from contextlib import suppress
from typing import Protocol

log = logging.getLogger("podium")

WANTED_DESCRIPTORS = 10_240  # the most that every macOS grants
LEAST_RESERVED = 96  # for workers, the models folder and downloads
SPARE_CONNECTIONS = 16  # which no long request may take, so that a health check gets in
WARNING_SECONDS = 60


class OpenConnection(Protocol):
    def turn_away(self) -> None: ...


def raise_descriptor_limit() -> None:
    """The usual soft limits, 256 and 1,024, are there for old programs that use select()."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, WANTED_DESCRIPTORS)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _capacity() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == resource.RLIM_INFINITY:
        return WANTED_DESCRIPTORS
    return limit - min(max(LEAST_RESERVED, limit // 8), limit // 2)


class ConnectionTable:
    """When it is full, the connection that has kept the server waiting longest makes room."""

    def __init__(self) -> None:
        self._busy: set[OpenConnection] = set()
        self._waited_for: OrderedDict[OpenConnection, None] = OrderedDict()  # the longest first
        self._next_warning = 0.0

    @property
    def is_crowded(self) -> bool:
        """Whether one more long request would take a spare connection."""
        return len(self._busy) >= _capacity() - SPARE_CONNECTIONS

    def admit(self, connection: OpenConnection) -> None:
        self._waited_for[connection] = None
        capacity = _capacity()
        while self._waited_for and len(self._busy) + len(self._waited_for) > capacity:
            self._warn(capacity)
            self._waited_for.popitem(last=False)[0].turn_away()

    def note_busy(self, connection: OpenConnection) -> None:
        self._waited_for.pop(connection, None)
        self._busy.add(connection)

    def note_waiting(self, connection: OpenConnection, *, anew: bool) -> None:
        self._busy.discard(connection)
        self._waited_for[connection] = None
        if anew:
            self._waited_for.move_to_end(connection)

    def remove(self, connection: OpenConnection) -> None:
        self._busy.discard(connection)
        self._waited_for.pop(connection, None)

    def _warn(self, capacity: int) -> None:
        if (now := time.monotonic()) >= self._next_warning:
            self._next_warning = now + WARNING_SECONDS
            log.warning(
                "%d connections are open, which is all that the limit on open files allows. Idle "
                "ones are being closed. To allow more, raise it with `ulimit -n`.",
                capacity,
            )
