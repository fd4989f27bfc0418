"""What an install would need, and which models an install has made."""

import asyncio

from fastapi import APIRouter, Response

from gallery.errors import GalleryError
from orchestrator.api.http.openapi import described
from orchestrator.api.http.responses import WholeResponse
from orchestrator.api.http.tags import ADMIN
from orchestrator.errors import InvalidRequest
from orchestrator.location import is_utf8
from orchestrator.service.doctor.forecast import MemoryForecast, forecast_memory
from orchestrator.service.models.gallery import GalleryService
from orchestrator.service.service import Service


def install_routes(service: Service, gallery: GalleryService) -> APIRouter:
    router = APIRouter(prefix="/models")
    one_at_a_time = asyncio.Lock()  # each takes a thread and starts a worker

    @router.get("/memory", tags=[ADMIN])
    @described(gives=MemoryForecast)
    async def memory(id: str, variant: str = "") -> Response:
        """For anything that /models/apply takes as its id. Only headers are downloaded."""

        async def forecast() -> MemoryForecast:
            async with one_at_a_time:
                try:
                    plan = await gallery.plan(id, variant)
                except GalleryError as error:
                    raise InvalidRequest(str(error), param="id") from error
                return await forecast_memory(plan, service)

        return WholeResponse(forecast)

    @router.get("/installed")
    async def installed() -> list[str]:
        """The models that /models/delete can remove."""
        from gallery.store.record import read_records

        records = await asyncio.to_thread(read_records, service.catalog.folder)
        return sorted(filter(is_utf8, records))

    return router
