"""For a supervisor or a load balancer, which has no key."""

from fastapi import APIRouter, Response

from orchestrator.api.http.tags import PUBLIC
from orchestrator.service.service import Service

STARTING: dict[int | str, dict[str, str]] = {503: {"description": "Models are still being loaded."}}


def health_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=[PUBLIC])

    @router.get("/healthz")
    async def alive() -> dict[str, str]:
        return {"status": "ok"}

    @router.get("/v1/health", responses=STARTING)  # llama-server's name, which its clients ask for
    @router.get("/readyz", responses=STARTING)
    async def ready(response: Response) -> dict[str, str]:
        if waiting := service.still_to_load:
            response.status_code = 503
            return {"status": "starting", "reason": f"Still to load: {', '.join(waiting)}."}
        return {"status": "ok"}

    return router
