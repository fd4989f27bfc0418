"""What the server is, and what it has loaded."""

from dataclasses import dataclass
from enum import IntEnum
from importlib.metadata import version

from fastapi import APIRouter, Request

from orchestrator.api.common.models import ModelNotLoaded, NamedModel
from orchestrator.api.http.bodies import read_json, validated
from orchestrator.api.http.tags import ADMIN
from orchestrator.errors import InvalidRequest
from orchestrator.service.service import Service


class BackendState(IntEnum):
    UNINITIALIZED = 0
    BUSY = 1
    READY = 2


@dataclass(frozen=True)
class LoadedModelInfo:
    id: str
    backend: str


@dataclass(frozen=True)
class System:
    backends: list[str]
    loaded_models: list[LoadedModelInfo]


@dataclass(frozen=True)
class MemoryUse:
    total: int
    breakdown: dict[str, int]


@dataclass(frozen=True)
class BackendStatus:
    state: BackendState
    memory: MemoryUse


def system_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.get("/version")
    async def server_version() -> dict[str, str]:
        return {"version": version("podium")}

    @router.post("/models/reload", tags=[ADMIN])
    async def reload_models() -> dict[str, bool | str]:
        return {"success": True, "message": f"There are {len(await service.models())} models."}

    @router.get("/system")
    async def system() -> System:
        ready = [worker for worker in await service.workers() if worker.state == "ready"]
        return System(
            backends=[entry.name for entry in service.backends if not entry.missing_modules()],
            loaded_models=[LoadedModelInfo(worker.name, worker.backend or "") for worker in ready],
        )

    @router.get("/backend/monitor")
    async def monitor(request: Request, model: str = "") -> BackendStatus:
        """LocalAI's clients may name the model in a body, though this is a GET."""
        if not (model or await request.body()):
            raise InvalidRequest("Name the model, as in ?model=NAME.", param="model")
        asked = model or validated(NamedModel, await read_json(request)).model
        name = (await service.model(asked)).name
        worker = next((one for one in await service.workers() if one.name == name), None)
        if worker is None:
            raise ModelNotLoaded(
                f"{asked!r} is not loaded. `podium ps` shows what is.", param="model"
            )
        at_work = BackendState.BUSY if worker.running or worker.waiting else BackendState.READY
        breakdown = {"resident": worker.resident_bytes, "gpu": worker.gpu_bytes}
        return BackendStatus(
            state=at_work if worker.state == "ready" else BackendState.UNINITIALIZED,
            memory=MemoryUse(sum(breakdown.values()), breakdown),
        )

    return router
