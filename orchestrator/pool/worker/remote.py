"""The settings and the process handle of a worker on another machine."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path

from backends.protocol import worker_pb2 as pb
from orchestrator.errors import ExitCause
from orchestrator.pool.worker.endpoint import Tls
from orchestrator.pool.worker.exit import WorkerExit
from orchestrator.pool.worker.process import ResourceUsage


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
    request.model = request.model.removeprefix(prefix)
    request.drafting.model = request.drafting.model.removeprefix(prefix)
    if request.HasField("projector"):
        request.projector.path = request.projector.path.removeprefix(prefix)
    if request.HasField("prompt_cache"):
        request.prompt_cache.folder = request.prompt_cache.folder.removeprefix(prefix)
    for adapter in request.adapters:
        adapter.path = adapter.path.removeprefix(prefix)
