"""For a supervisor or a load balancer, which has no key."""

from fastapi import APIRouter, Response

from orchestrator.api.http.tags import PUBLIC
from orchestrator.service.service import Service


def health_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=[PUBLIC])

    @router.get("/healthz")
    async def alive() -> dict[str, str]:
        return {"status": "ok"}

    @router.get("/readyz", responses={503: {"description": "Models are still being loaded."}})
    async def ready(response: Response) -> dict[str, str]:
        if waiting := service.still_to_load:
            response.status_code = 503
            return {"status": "starting", "reason": f"Still to load: {', '.join(waiting)}."}
        return {"status": "ok"}

    return router
