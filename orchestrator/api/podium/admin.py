"""Seeing what is loaded, and loading and unloading by hand. LocalAI has the last two as well."""

from dataclasses import dataclass

from fastapi import APIRouter, Request

from backends.machine import available_memory, total_memory
from orchestrator.api.common.models import ModelNotLoaded, NamedModel
from orchestrator.api.http.bodies import read_json, validated
from orchestrator.api.http.openapi import described
from orchestrator.api.http.tags import ADMIN
from orchestrator.pool.lifecycle.model_state import ModelCounts, WorkerStatus
from orchestrator.service.service import Service


@dataclass(frozen=True)
class MachineMemory:
    total_bytes: int
    available_bytes: int


@dataclass(frozen=True)
class Workers:
    workers: list[WorkerStatus]
    models: list[ModelCounts]
    memory: MachineMemory  # of the controller's machine


@dataclass(frozen=True)
class Loaded:
    loaded: list[str]
    message: str


def admin_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1/backend")

    @router.get("/ps")
    async def list_workers() -> Workers:
        memory = MachineMemory(total_memory(), available_memory())
        return Workers(await service.workers(), service.counts(), memory)

    @router.post("/load", tags=[ADMIN])
    @described(takes=NamedModel)
    async def load_model(request: Request) -> Loaded:
        name = validated(NamedModel, await read_json(request)).model
        await service.load(name)
        return Loaded([name], f"{name!r} is loaded.")

    @router.post("/shutdown", tags=[ADMIN])
    @described(takes=NamedModel)
    async def unload_model(request: Request) -> dict[str, str]:
        name = validated(NamedModel, await read_json(request)).model
        if not await service.unload(name):
            await service.model(name)  # a name that is no model's has its own error
            raise ModelNotLoaded(
                f"{name!r} is not loaded. `podium ps` shows what is.", param="model"
            )
        return {"message": f"{name!r} was unloaded."}

    return router
