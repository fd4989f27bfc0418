"""Starts, watches and stops the servers that are compared."""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from bench.errors import BenchError
from bench.harness.client import LOOPBACK, Client

ROOT = Path(__file__).parents[2]
CACHE_TOKENS = 16384  # Podium's default for the SmolLM2 models, and so the tuned peer's size
TUNED_FLAGS = (
    *("-np", "8", "-c", str(CACHE_TOKENS), "-kvu", "--spec-type", "ngram-simple"),
    *("--spec-ngram-simple-size-n", "3", "--spec-ngram-simple-size-m", "8"),
)
SETTINGS_IN_THE_ENVIRONMENT = ("PODIUM_", "LOCALAI_", "LLAMA_ARG_", "LLAMA_API_KEY")
START_TIMEOUT_SECONDS = 120
STOP_TIMEOUT_SECONDS = 15
SETTLE_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class Server:
    client: Client
    process: psutil.Process | None = None  # None for a server that someone else started
    ready_seconds: float = 0.0
    loading_seconds: float = 0.0  # the start-up, where that is when the model is loaded

    async def settle(self) -> None:
        """Wait until it stops computing, so that its housekeeping slows nobody's turn."""
        deadline = time.perf_counter() + SETTLE_TIMEOUT_SECONDS
        while time.perf_counter() < deadline:
            used = self._total(_cpu_seconds)
            await asyncio.sleep(0.1)
            if self._total(_cpu_seconds) == used:
                return

    def own_resident_bytes(self) -> int:
        return self.process.memory_info().rss if self.process else 0

    def total_bytes(self) -> int:
        return int(self._total(_proportional_bytes))

    def _total(self, read: Callable[[psutil.Process], float]) -> float:
        total = 0.0
        with suppress(psutil.NoSuchProcess):
            family = [self.process, *self.process.children(recursive=True)] if self.process else []
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    total += read(process)
        return total


Start = Callable[[], AbstractAsyncContextManager[Server]]


@asynccontextmanager
async def podium(model: Path, threads: int | None, *flags: str) -> AsyncIterator[Server]:
    client = Client(_free_port(), model.name)
    with tempfile.TemporaryDirectory() as empty_folder:
        command = [sys.executable, "-m", "orchestrator", "run", str(model)]
        command += ["--address", f"{LOOPBACK}:{client.port}", "--models-path", empty_folder]
        command += ["--threads", str(threads)] if threads else []
        async with _running([*command, *flags], client, "/readyz") as server:
            yield server


@asynccontextmanager
async def llama_server(
    binary: Path, model: Path, threads: int, *flags: str
) -> AsyncIterator[Server]:
    client = Client(_free_port(), model.name)
    command = [str(binary), "--model", str(model), "--alias", model.name, "--threads", str(threads)]
    command += ["--host", LOOPBACK, "--port", str(client.port), *flags]
    async with _running(command, client, "/health") as server:
        yield replace(server, loading_seconds=server.ready_seconds)


@asynccontextmanager
async def already_running(client: Client) -> AsyncIterator[Server]:
    yield Server(client)


@asynccontextmanager
async def _running(command: list[str], client: Client, ready_path: str) -> AsyncIterator[Server]:
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(SETTINGS_IN_THE_ENVIRONMENT)
    }
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = psutil.Popen(
            command, cwd=ROOT, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            while not await client.answers(ready_path):
                late = time.perf_counter() - started > START_TIMEOUT_SECONDS
                if late or process.poll() is not None:
                    log.seek(0)
                    ending = log.read()[-300:].decode(errors="replace").strip()
                    raise BenchError(f"it did not get ready. Its log ends: {ending}")
                await asyncio.sleep(0.005)
            yield Server(client, process, time.perf_counter() - started)
        finally:
            _stop(process)


def _stop(process: psutil.Popen) -> None:
    with suppress(psutil.NoSuchProcess):
        process.terminate()
        try:
            process.wait(STOP_TIMEOUT_SECONDS)
        except psutil.TimeoutExpired:
            process.kill()
            process.wait()


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def _cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def _proportional_bytes(process: psutil.Process) -> int:
    """PSS counts a shared page once over all its users. Only Linux has it."""
    if sys.platform == "linux":
        return process.memory_full_info().pss
    return process.memory_info().rss
