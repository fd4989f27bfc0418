"""/metrics, for Prometheus."""

from fastapi import APIRouter, Response

from orchestrator.api.middleware.metrics import CONTENT_TYPE, Metrics
from orchestrator.service.service import Service


def metrics_routes(service: Service, metrics: Metrics) -> APIRouter:
    router = APIRouter()

    @router.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        text = metrics.render(await service.workers(), service.counts())
        return Response(text, media_type=CONTENT_TYPE)

    return router
