"""The Ray actor that starts one worker on its node, and watches it. No token passes through it."""

import asyncio
import os
import socket
from dataclasses import dataclass, field
from pathlib import Path

import ray

from backends.registry import find_backend, is_hub_id
from gallery.errors import GalleryError
from gallery.install.model_files import fetch_model_file
from orchestrator.config.downloads import ModelDownload
from orchestrator.errors import LoadFailed
from orchestrator.pool.worker.exit import WorkerExit
from orchestrator.pool.worker.process import TcpListener, WorkerProcess

FOLDER_VARIABLE = "PODIUM_MODELS_PATH"
TLS_VARIABLES = ("PODIUM_WORKER_TLS_CERT", "PODIUM_WORKER_TLS_KEY")


@dataclass(frozen=True)
class LaunchSpec:
    model: str
    backend: str
    folder: Path  # the controller's, which a node shares unless it has one of its own
    files: tuple[str, ...]  # that the load opens
    downloads: tuple[ModelDownload, ...]  # that the YAML asks for
    origins: tuple[ModelDownload, ...]  # where its install got its files
    has_gpu: bool
    wants_tls: bool
    token: str = field(repr=False)
    offered: tuple[str, ...] = ()  # of `files`, those that the worker can fetch from the controller


@dataclass(frozen=True)
class WorkerStarted:
    node: str
    address: str
    pid: int


@dataclass(frozen=True)
class NodeUnsuitable:
    """This node cannot run the model, though another may."""

    node: str
    cause: str


class NodeAgent:
    """Ray ends it with its controller or its node, and the worker ends with it."""

    _process: WorkerProcess

    async def start(self, spec: LaunchSpec) -> WorkerStarted | NodeUnsuitable:
        node = f"{socket.gethostname()}-{ray.get_runtime_context().get_node_id()[:6]}"
        host = ray.util.get_node_ip_address()
        host = f"[{host}]" if ":" in host else host
        folder = Path(os.environ.get(FOLDER_VARIABLE) or spec.folder)
        if not spec.has_gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # they are reserved for others
        try:
            if (backend := find_backend(spec.backend)) is None:
                raise LoadFailed(f"Its Podium has no backend {spec.backend}. Upgrade it.")
            listener = TcpListener(f"{host}:0", spec.token, folder, _tls_files(spec))
            await asyncio.to_thread(_provide_files, spec, folder)
            self._process = await WorkerProcess.start_on_tcp(backend, listener)
        except (LoadFailed, GalleryError, OSError) as error:
            return NodeUnsuitable(node, str(error))
        self._process.label = f"{spec.model} ({spec.backend} on {node})"
        return WorkerStarted(node, f"{host}:{self._process.port}", self._process.pid)

    async def ended(self) -> WorkerExit:
        return await self._process.ended


def _tls_files(spec: LaunchSpec) -> tuple[Path, Path] | None:
    cert, key = map(os.environ.get, TLS_VARIABLES)
    if not spec.wants_tls:
        return None
    if not (cert and key):
        raise LoadFailed(f"TLS is asked for. Start its Ray with {' and '.join(TLS_VARIABLES)}.")
    return Path(cert), Path(key)


def _provide_files(spec: LaunchSpec, folder: Path) -> None:
    def missing() -> list[str]:
        return [name for name in spec.files if not (is_hub_id(name) or (folder / name).exists())]

    folder.mkdir(parents=True, exist_ok=True)
    for file in (*spec.downloads, *(spec.origins if missing() else ())):
        fetch_model_file(file.uri, file.filename, file.sha256, folder, lambda _: None)
    if absent := [name for name in missing() if name not in spec.offered]:
        raise LoadFailed(
            f"It has no file {folder / absent[0]}, and nor has the controller. Put it in the "
            "models folder, or list it under download_files."
        )
