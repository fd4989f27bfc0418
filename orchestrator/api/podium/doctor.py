"""A model's YAML and what is wrong with it, from a server that is running."""

import asyncio
from dataclasses import dataclass

from fastapi import APIRouter, Request

from backends.registry import BACKENDS
from gallery.yaml_reader import MAX_FILE_MB
from orchestrator.api.common.models import NamedModel
from orchestrator.api.http.bodies import read_json, validated
from orchestrator.api.http.openapi import described
from orchestrator.api.http.tags import ADMIN
from orchestrator.config.catalog import Model
from orchestrator.config.files import cannot_read
from orchestrator.errors import BrokenConfig
from orchestrator.location import escaped
from orchestrator.service.doctor.findings import Report
from orchestrator.service.service import Service


class DoctorBody(NamedModel):
    load: bool = False


@dataclass(frozen=True)
class ConfigFile:
    file: str | None  # None for a model that has no YAML
    text: str


def doctor_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1/backend")
    one_at_a_time = asyncio.Lock()  # each examination starts processes of its own

    @router.get("/problems")
    async def problems() -> list[str]:
        """Why files of the folder give no model."""
        await service.models()
        return service.catalog.problems

    @router.get("/config", tags=[ADMIN])
    async def config(model: str) -> ConfigFile:
        """For an alias, that of its target. It may hold a password, in a URL."""
        return await asyncio.to_thread(_config_file, await service.model(model))

    @router.post("/doctor", tags=[ADMIN])
    @described(takes=DoctorBody)
    async def doctor(request: Request) -> Report:
        from orchestrator.service.doctor.examination import examine

        body = validated(DoctorBody, await read_json(request))
        name = (await service.model(body.model)).name
        external = [backend for backend in service.backends if backend not in BACKENDS]
        async with one_at_a_time:
            return await examine(
                service.catalog, service, [name], external=external, load=body.load, unload=False
            )

    return router


def _config_file(model: Model) -> ConfigFile:
    if model.file is None:
        return ConfigFile(None, "")
    try:
        with model.file.open(encoding="utf-8-sig", errors="replace") as file:
            return ConfigFile(escaped(str(model.file)), file.read(MAX_FILE_MB * 1_000_000))
    except OSError as error:
        raise BrokenConfig(cannot_read(model.file, error)) from error
