"""Seeing and stopping models and requests. LocalAI has the routes that load and unload too."""

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from backends.machine import available_memory, total_memory
from orchestrator.api.common.models import ModelNotLoaded, NamedModel
from orchestrator.api.http.bodies import RequestFields, read_json, validated
from orchestrator.api.http.openapi import described
from orchestrator.api.http.responses import WholeResponse
from orchestrator.api.http.tags import ADMIN
from orchestrator.errors import UnknownRequest
from orchestrator.pool.lifecycle.model_state import ModelCounts, WorkerStatus
from orchestrator.service.in_flight import RequestStatus
from orchestrator.service.service import Service

SHOWN_CHARS = 200


class ShutdownBody(NamedModel):
    force: bool = False


class CancelBody(RequestFields):
    id: str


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
class Requests:
    requests: list[RequestStatus]  # oldest first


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

    @router.get("/requests", tags=[ADMIN])
    async def list_requests() -> Requests:
        return Requests(await service.in_flight.statuses())

    @router.post("/cancel", tags=[ADMIN])
    @described(takes=CancelBody)
    async def cancel_request(request: Request) -> dict[str, str]:
        request_id = validated(CancelBody, await read_json(request)).id
        if not service.in_flight.cancel(request_id):
            raise UnknownRequest(
                f"No request in flight has the id {request_id[:SHOWN_CHARS]!r}. It may have ended. "
                "`podium ps` lists them.",
                param="id",
            )
        return {"message": f"The request {request_id} was cancelled."}

    @router.post("/load", tags=[ADMIN])
    @described(takes=NamedModel, gives=Loaded)
    async def load_model(request: Request) -> Response:
        name = validated(NamedModel, await read_json(request)).model

        async def load() -> Loaded:
            await service.load(name)
            return Loaded([name], f"{name!r} is loaded.")

        return WholeResponse(load)

    @router.post("/shutdown", tags=[ADMIN])
    @described(takes=ShutdownBody)
    async def unload_model(request: Request) -> dict[str, str]:
        body = validated(ShutdownBody, await read_json(request))
        name = body.model
        if not await service.unload(name, force=body.force):
            await service.model(name)  # a name that is no model's has its own error
            raise ModelNotLoaded(
                f"{name!r} is not loaded. `podium ps` shows what is.", param="model"
            )
        return {"message": f"{name!r} was unloaded."}

    return router
