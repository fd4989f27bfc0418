"""The processes of the server that the soak started. It touches no others."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import closing
from http.client import HTTPConnection
from typing import TypeVar

import psutil

from bench.errors import BenchError
from bench.harness.client import LOOPBACK
from bench.harness.replies import Json
from bench.harness.servers import Server

T = TypeVar("T")

PATIENCE_SECONDS = 120
POLL_SECONDS = 0.05


def controller_of(server: Server) -> psutil.Process:
    assert server.process is not None
    return server.process


async def worker_of(server: Server, *states: str) -> psutil.Process | None:
    """The model's worker, if it is in one of those states."""
    workers = await asyncio.to_thread(_workers_at, server.client.port)
    pids = {worker["pid"] for worker in workers if worker["state"] in states}
    return next((child for child in controller_of(server).children() if child.pid in pids), None)


async def until(look: Callable[[], Awaitable[T | None]], what: str) -> T:
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not (found := await look()):  # noqa: ASYNC110 (another process sends no event)
                await asyncio.sleep(POLL_SECONDS)
    except TimeoutError:
        raise BenchError(f"waited {PATIENCE_SECONDS} s for {what}") from None
    return found


def _workers_at(port: int) -> list[Json]:
    try:
        with closing(HTTPConnection(LOOPBACK, port, PATIENCE_SECONDS)) as connection:
            connection.request("GET", "/backend/ps")
            return list(json.load(connection.getresponse())["workers"])
    except (OSError, ValueError, KeyError) as error:
        raise BenchError(f"/backend/ps failed: {error!r}") from None
