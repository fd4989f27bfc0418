"""One worker process on this machine: its socket, its output, and how it ended."""

import asyncio
import contextlib
import importlib.metadata
import logging
import os
import shlex
import shutil
import signal
import sys
import tempfile
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, Self

import psutil

from backends.extras import why_unavailable
from backends.protocol.channel import FETCH_LOG_PREFIX, LISTENING, LLAMA_LOG_PREFIX, TOKEN_VARIABLE
from backends.registry import BackendEntry
from orchestrator.errors import ExitCause, LoadFailed
from orchestrator.location import is_utf8
from orchestrator.pool.worker.exit import WorkerExit

log = logging.getLogger("podium.worker")

SIGNAL_ADVICE: dict[int, str] = {
    signal.SIGKILL: "The system does this when memory runs out: lower context_size, or use a "
    "smaller model.",
    signal.SIGILL: "The engine was built for another CPU. To compile llama.cpp for this one, run "
    "`podium engine build`.",
    signal.SIGBUS: "Its model file may have been changed or cut short while it was in use.",
}
OUTPUT_TAIL_LINES = 4
OUTPUT_TAIL_CHARS = 600
LONGEST_SOCKET_PATH = 103  # on macOS; Linux allows 107


@dataclass(frozen=True)
class ResourceUsage:
    cpu_seconds: float = 0
    resident_bytes: int = 0
    private_bytes: int = 0  # not backed by a file


class Process(Protocol):
    """A worker's process, on this machine or another."""

    pid: int
    node: str | None  # None is this machine

    @property
    def ended(self) -> asyncio.Future[WorkerExit]: ...

    def usage(self) -> ResourceUsage: ...

    async def stop(self, why: str = "") -> None: ...


@dataclass(frozen=True)
class TcpListener:
    """The TCP settings of a worker whose controller is on another machine."""

    address: str  # HOST:PORT; port 0 is any
    token: str = field(repr=False)
    folder: Path  # where the paths of a load start from
    tls: tuple[Path, Path] | None = None  # a certificate and its key


class WorkerProcess:
    node: str | None = None

    def __init__(
        self, label: str, process: asyncio.subprocess.Process, socket: Path | None
    ) -> None:
        self.label = label
        self.pid = process.pid
        self.socket = socket
        self.port = 0
        self._process = process
        self._listens = asyncio.Event()
        self._why_stopped = ""
        self._output_tail: deque[str] = deque(maxlen=OUTPUT_TAIL_LINES)
        self.ended = asyncio.create_task(self._watch())

    @classmethod
    async def start(cls, backend: BackendEntry) -> Self:
        """On a private socket, which is not there yet when this returns."""
        _check_installed(backend)
        usual = tempfile.gettempdir()
        suits = is_utf8(usual) and len(os.fsencode(usual)) <= LONGEST_SOCKET_PATH - 30
        folder = tempfile.mkdtemp(prefix="podium-", dir=usual if suits else "/tmp")
        socket = Path(folder) / "worker.sock"
        return cls(f"spare ({backend.name})", await _spawn(backend, ["--socket", socket]), socket)

    @classmethod
    async def start_on_tcp(cls, backend: BackendEntry, listening: TcpListener) -> Self:
        """Returns once it listens, on `port`."""
        _check_installed(backend)
        flags: list[str | Path] = ["--name", backend.name, "--listen", listening.address]
        if listening.tls:
            flags += ["--tls", *(path.absolute() for path in listening.tls)]
        process = await _spawn(backend, flags, listening.token, listening.folder)
        started = cls(backend.name, process, None)
        await started._listens.wait()
        if not started.port:
            raise LoadFailed((await started.ended).message)
        return started

    @property
    def has_failed(self) -> bool:
        return bool(self._process.returncode)

    def usage(self) -> ResourceUsage:
        try:
            process = psutil.Process(self.pid)
            memory, times = process.memory_info(), process.cpu_times()
        except psutil.Error:
            return ResourceUsage()
        private = memory.rss - getattr(memory, "shared", 0)  # macOS does not tell
        return ResourceUsage(times.user + times.system, memory.rss, private)

    async def stop(self, why: str = "") -> None:
        """A worker that hangs would ignore a gentler signal."""
        if self._process.returncode is None:
            self._why_stopped = self._why_stopped or why or "The worker was stopped."
        if not self.ended.done():  # what it started may outlive it, and hold its output open
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        await asyncio.shield(self.ended)

    async def _watch(self) -> WorkerExit:
        assert self._process.stdout is not None
        while True:
            try:
                line = await self._process.stdout.readline()
            except ValueError:  # longer than the reader's limit, which has dropped it
                continue
            if not line:
                break
            self._read_line(line.decode(errors="replace").rstrip())
        status = await self._process.wait()
        self._listens.set()
        if self.socket:
            shutil.rmtree(self.socket.parent, ignore_errors=True)
        if self._why_stopped:
            return WorkerExit(ExitCause.STOPPED, self._why_stopped)
        return WorkerExit(_cause_of(status), self._describe_end(status))

    def _read_line(self, line: str) -> None:
        if line.startswith(LISTENING) and not (self.socket or self.port):
            self.port = int(line.removeprefix(LISTENING))
            self._listens.set()
        # Our own lines start with a level; the engine's chatter is only for --debug.
        level, _, message = line.partition(" ")
        if level in ("WARNING", "ERROR") and not message.startswith(LLAMA_LOG_PREFIX):
            log.warning("%s: %s", self.label, message)
        elif level == "INFO" and message.startswith(FETCH_LOG_PREFIX):
            log.info("%s: %s", self.label, message.removeprefix(FETCH_LOG_PREFIX))
        else:
            log.debug("%s: %s", self.label, line)
        if line and level not in ("INFO", "WARNING"):
            self._output_tail.append(line)

    def _describe_end(self, status: int) -> str:
        if status < 0:
            how = f"was ended by signal {-status} ({signal.strsignal(-status)})."
        else:
            how = f"exited with status {status}."
        output = " | ".join(self._output_tail)[-OUTPUT_TAIL_CHARS:]
        advice = SIGNAL_ADVICE.get(-status, "Run with --debug to see all of its output.")
        return " ".join(
            filter(None, ("The worker", how, output and f"Its last output was {output!r}.", advice))
        )


def _cause_of(status: int) -> ExitCause:
    if status == -signal.SIGKILL:
        return ExitCause.KILLED
    return ExitCause.CRASHED if status < 0 else ExitCause.EXITED


def _check_installed(backend: BackendEntry) -> None:
    if missing := backend.missing_modules():
        raise LoadFailed(
            f"It is not installed (there is no {' or '.join(missing)}). {how_to_add(backend.extra)}"
        )


def how_to_add(extra: str | None) -> str:
    if reason := why_unavailable(extra):
        return f"{reason} If there is a wheel by now, `{install_command(extra)}` adds it."
    return f"To add it, run `{install_command(extra)}`."


def install_command(extra: str | None) -> str:
    """By the packages' own names: Podium may have come from a wheel, and is in no registry."""
    requirements = [line.partition(";") for line in importlib.metadata.requires("podium") or ()]
    wanted = f'extra == "{extra}"' if extra else ""
    packages = [package.strip() for package, _, marker in requirements if marker.strip() == wanted]
    return f"{sys.executable} -m pip install {shlex.join(packages)}"


async def _spawn(
    backend: BackendEntry, flags: list[str | Path], token: str = "", folder: Path | None = None
) -> asyncio.subprocess.Process:
    try:
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", backend.module, *flags),
            env={**dict(backend.environment), **os.environ, TOKEN_VARIABLE: token},
            cwd=folder,
            stdin=asyncio.subprocess.PIPE,  # the worker exits when this closes
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C is for the controller, which lets requests finish
        )
    except OSError as error:
        raise LoadFailed(f"Its process could not be started: {error}.") from error
