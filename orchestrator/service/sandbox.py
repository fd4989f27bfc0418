"""Runs templates in child processes, since Jinja's sandbox limits neither time nor size.

A thread could not be stopped, and would take the interpreter lock from every stream.
"""

import asyncio
import contextlib
import pickle
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar, TypeVarTuple

from orchestrator.errors import TooLarge
from orchestrator.service import sandbox_child as child

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

MAX_IDLE = 2
NUM_PASSING_LANES, OVERTAKE_SECONDS = 3, 0.25
LARGE_INPUT_BYTES = 2**20


class LimitExceeded(Exception):
    pass


class _Killed(LimitExceeded):
    """Not by its time limit, so perhaps from outside and through no fault of the template."""


class Sandbox:
    def __init__(self) -> None:
        self._idle: list[Process] = []
        # One call at a time for each model: a template that hangs holds up only its own.
        # Large inputs take their turns apart, so that no ordinary one waits for them.
        self._turns: defaultdict[tuple[str, bool], asyncio.Lock] = defaultdict(asyncio.Lock)
        # Starting a child costs more than waiting for an ordinary schema.
        self._quick_lane = asyncio.Semaphore(1)
        self._passing_lanes = asyncio.Semaphore(NUM_PASSING_LANES)

    async def warm(self) -> None:
        """Start a child now, so that the first request need not wait for one."""
        self._idle.append(await _start())

    async def call(self, model: str, function: Callable[[*Arguments], T], *args: *Arguments) -> T:
        request = child.frame((function, args))
        is_large = len(request) > LARGE_INPUT_BYTES
        try:
            async with self._turns[model, is_large]:
                result: T | Exception = await self._ask_twice(request)
        except LimitExceeded as error:
            if not is_large:
                raise
            raise TooLarge(
                f"The request's {len(request) / 2**20:.1f} MB are too much to make a prompt of: "
                f"{error}. Send less."
            ) from None
        if isinstance(result, Exception):
            raise result
        return result

    async def call_apart(self, function: Callable[[*Arguments], T], *args: *Arguments) -> T:
        """For a request's own schemas and grammars. A slow one delays the next only a moment."""
        lane: asyncio.Semaphore = self._quick_lane
        try:
            async with asyncio.timeout(OVERTAKE_SECONDS):
                await lane.acquire()
        except TimeoutError:
            await (lane := self._passing_lanes).acquire()
        try:
            result: T | Exception = await self._ask_twice(child.frame((function, args)))
        finally:
            lane.release()
        if isinstance(result, Exception):
            raise result
        return result

    async def _ask_twice(self, request: bytes) -> Any:
        try:
            return await self._ask(request)
        except _Killed:
            return await self._ask(request)

    async def _ask(self, request: bytes) -> Any:
        self._idle = [process for process in self._idle if process.returncode is None]
        process = self._idle.pop() if self._idle else await _start()
        try:
            result = await _exchange(process, request)
        except BaseException:
            await _stop(process)
            raise
        if len(self._idle) < MAX_IDLE:
            self._idle.append(process)
        else:
            await _stop(process)
        return result

    async def close(self) -> None:
        while self._idle:
            await _stop(self._idle.pop())


async def _start() -> Process:
    command = (sys.executable, "-P", "-m", child.__name__)
    return await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, start_new_session=True
    )


async def _exchange(process: Process, request: bytes) -> Any:
    assert process.stdin is not None
    assert process.stdout is not None
    process.stdin.write(request)
    try:
        length = int.from_bytes(await process.stdout.readexactly(child.LENGTH_BYTES))
        result = pickle.loads(await process.stdout.readexactly(length))
    except asyncio.IncompleteReadError:
        if (status := await process.wait()) != -signal.SIGALRM:
            raise _Killed(f"the process that ran it ended with status {status}") from None
        raise LimitExceeded(f"it was stopped after {child.TIME_LIMIT_SECONDS} seconds") from None
    if isinstance(result, MemoryError):
        raise LimitExceeded("it was stopped because its text grew too large")
    return result


async def _stop(process: Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    await process.wait()
