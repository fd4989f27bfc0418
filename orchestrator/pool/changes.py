"""Lets tasks wait for a condition on the pool's state."""

import asyncio
from collections.abc import Callable


class ChangeNotifier:
    """Unlike asyncio.Condition it has no lock, so plain functions and callbacks can announce."""

    def __init__(self) -> None:
        self._next = asyncio.Event()

    def announce(self) -> None:
        self._next.set()
        self._next = asyncio.Event()

    async def next(self) -> None:
        await self._next.wait()

    async def until(self, holds: Callable[[], object]) -> None:
        while not holds():
            await self.next()
