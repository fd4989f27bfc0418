"""Lets a request that is suspected of crashing workers run with no other beside it."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from orchestrator.pool.changes import ChangeNotifier


@dataclass(eq=False)
class _Ticket:
    alone: bool


class CrashQuarantine:
    """First come, first served, so that neither kind can starve the other."""

    def __init__(self) -> None:
        self._waiting: deque[_Ticket] = deque()
        self._running: set[_Ticket] = set()
        self._changes = ChangeNotifier()

    @property
    def num_waiting(self) -> int:
        return len(self._waiting)

    @property
    def num_suspects(self) -> int:
        return sum(ticket.alone for ticket in (*self._waiting, *self._running))

    @asynccontextmanager
    async def take(self, *, alone: bool) -> AsyncIterator[None]:
        ticket = _Ticket(alone)
        self._waiting.append(ticket)
        try:
            await self._changes.until(lambda: self._may_start(ticket))
            self._running.add(ticket)
        finally:
            self._waiting.remove(ticket)
            self._changes.announce()
        try:
            yield
        finally:
            self._running.remove(ticket)
            self._changes.announce()

    def _may_start(self, ticket: _Ticket) -> bool:
        other = next(iter(self._running), None)
        return self._waiting[0] is ticket and not (other and (other.alone or ticket.alone))
