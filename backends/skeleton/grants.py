"""Lets a compute thread ask the controller for more memory."""

import asyncio
import queue
import threading
from collections.abc import AsyncGenerator, AsyncIterator

from backends.machine import available_memory
from backends.protocol import worker_pb2 as pb
from backends.protocol.memory import ram_bytes

CONNECT_SECONDS = 10


class Grants:
    def __init__(self, *, has_budget: bool = False) -> None:
        """With a budget the controller decides, and otherwise the memory that is free."""
        self._has_budget = has_budget
        self._is_connected = threading.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._questions: asyncio.Queue[pb.Growth] = asyncio.Queue()
        self._answers: queue.SimpleQueue[pb.Grant | None] = queue.SimpleQueue()

    def ask(
        self, now: pb.MemoryEstimate, then: pb.MemoryEstimate, *, required: bool, serial: int = 0
    ) -> str:
        """Blocks. Returns why there is no room for the request with that serial, or nothing."""
        # The first request may come before the controller's call has.
        if self._has_budget and self._is_connected.wait(CONNECT_SECONDS) and (loop := self._loop):
            question = pb.Growth(memory=then, required=required, serial=serial)
            loop.call_soon_threadsafe(self._questions.put_nowait, question)
            if (grant := self._answers.get()) is not None:
                return grant.refusal
        self._has_budget = False
        return _shortage(now, then)

    async def serve(self, grants: AsyncIterator[pb.Grant]) -> AsyncGenerator[pb.Growth]:
        self._loop = asyncio.get_running_loop()
        self._is_connected.set()
        answers = aiter(grants)
        try:
            while True:
                yield await self._questions.get()
                if (grant := await anext(answers, None)) is None:
                    return
                self._answers.put(grant)
        finally:
            self._answers.put(None)


def _shortage(now: pb.MemoryEstimate, then: pb.MemoryEstimate) -> str:
    held = {gpu.name: gpu.used_bytes for gpu in now.gpus}
    needs = [("of main memory", ram_bytes(then) - ram_bytes(now), available_memory())]
    needs += [
        (f"on {gpu.name}", gpu.used_bytes - held.get(gpu.name, 0), gpu.free_bytes)
        for gpu in then.gpus
    ]
    for where, more, free in needs:
        if more > free:
            return (
                f"That takes {more / 1e6:,.0f} MB more {where}, and {free / 1e6:,.0f} MB are free. "
                "Free some memory on the worker's machine, or send a shorter conversation."
            )
    return ""
