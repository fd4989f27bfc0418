"""The settings and the process handle of a worker on another machine."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from backends.protocol import worker_pb2 as pb
from orchestrator.errors import ExitCause, LoadFailed
from orchestrator.pool.worker.endpoint import Tls
from orchestrator.pool.worker.exit import WorkerExit
from orchestrator.pool.worker.process import ResourceUsage


class DownloadNeeded(LoadFailed):
    """The worker lacks a file that the controller can send only once it has downloaded it."""


@dataclass(frozen=True)
class RemoteSettings:
    on_ray: bool = False
    token: str = field(default="", repr=False)  # of each `podium worker`
    tls: Tls | None = None


class RemoteProcess:
    def __init__(self, node: str, pid: int) -> None:
        self.node: str | None = node
        self.pid = pid
        self.ended: asyncio.Future[WorkerExit] = asyncio.get_running_loop().create_future()

    def usage(self) -> ResourceUsage:
        return ResourceUsage()  # it takes nothing of this machine

    def note_end(self, how: str, cause: ExitCause = ExitCause.UNKNOWN) -> None:
        if not self.ended.done():
            self.ended.set_result(WorkerExit(cause, f"On {self.node}: {how}"))


def make_relative(request: pb.LoadRequest, folder: Path) -> None:
    """A worker elsewhere starts in its own models folder, wherever that is."""
    prefix = f"{folder}/"
    rewrite_paths(request, lambda path: path.removeprefix(prefix))
    if request.HasField("prompt_cache"):
        request.prompt_cache.folder = request.prompt_cache.folder.removeprefix(prefix)


def rewrite_paths(request: pb.LoadRequest, rewrite: Callable[[str], str]) -> None:
    """Those that `files_of` lists."""
    request.model = rewrite(request.model)
    request.drafting.model = rewrite(request.drafting.model)
    if request.HasField("projector"):
        request.projector.path = rewrite(request.projector.path)
    for adapter in request.adapters:
        adapter.path = rewrite(adapter.path)
