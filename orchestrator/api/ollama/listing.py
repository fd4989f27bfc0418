"""The routes that say what the server is and has: version, tags, ps and show."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request, Response

from gallery.errors import GalleryError
from gallery.gguf_file import read_gguf
from orchestrator.api.http.bodies import Json, read_json, validated
from orchestrator.api.http.openapi import described
from orchestrator.api.http.responses import WholeResponse
from orchestrator.api.ollama.descriptions import entry_json, shown_json, timestamp
from orchestrator.api.ollama.fields import FOR_EVER_SECONDS, OllamaNamedBody
from orchestrator.api.ollama.schemas import OllamaProcesses, OllamaShown, OllamaTags
from orchestrator.errors import PodiumError
from orchestrator.pool.lifecycle.model_state import WorkerStatus
from orchestrator.service.inventory import Inventory
from orchestrator.service.service import Service

# The release whose API this is. Clients compare it, as numbers, with the oldest that they support.
API_VERSION = "0.33.0"
COPILOT = "GitHubCopilotChat/"


class OllamaShowBody(OllamaNamedBody):
    verbose: bool = False
    # These two change only what is shown.
    system: str = ""
    options: dict[str, Any] = {}


def listing_routes(service: Service, inventory: Inventory) -> APIRouter:
    router = APIRouter(prefix="/api")

    @router.head("/version", include_in_schema=False)
    @router.get("/version")
    async def api_version() -> dict[str, str]:
        return {"version": API_VERSION}

    @router.head("/tags", include_in_schema=False)
    @router.get("/tags")
    @described(gives=OllamaTags)
    async def tags() -> Json:
        entries = [entry_json(name, one) for name, one in (await inventory.listing()).items()]
        return {"models": sorted(entries, key=lambda entry: entry["modified_at"], reverse=True)}

    @router.get("/ps")
    @described(gives=OllamaProcesses)
    async def processes() -> Json:
        workers, entries = await service.workers(), []
        for name, seconds in service.seconds_to_unload().items():
            with suppress(PodiumError):  # it has just been removed
                description = await inventory.glance(service.catalog.get(name))
                own = [one for one in workers if one.name == name and one.state == "ready"]
                entry = entry_json(name, description)
                del entry["modified_at"], entry["capabilities"]
                entries += [entry | _usage(own, seconds)] if own else []
        return {"models": sorted(entries, key=lambda entry: entry["expires_at"], reverse=True)}

    @router.post("/show")
    @described(takes=OllamaShowBody, gives=OllamaShown)
    async def show(request: Request) -> Response:
        body = validated(OllamaShowBody, await read_json(request))

        async def shown() -> Json:
            description = await inventory.describe(await service.model(body.model))
            header, path = description.files.header, Path(description.model.location)
            if header and body.verbose:
                with suppress(GalleryError):
                    header = await asyncio.to_thread(read_gguf, path, with_arrays=True)
            reply = shown_json(body.model, description, header, body.system, body.options)
            if request.headers.get("user-agent", "").startswith(COPILOT):
                reply["model_info"]["general.basename"] = body.model  # its label for the model
            return reply

        return WholeResponse(shown)

    return router


def _usage(workers: list[WorkerStatus], seconds_left: float) -> Json:
    return {
        "size": sum(worker.model_bytes or worker.resident_bytes for worker in workers),
        "size_vram": sum(worker.gpu_bytes for worker in workers),
        "expires_at": timestamp(time.time() + min(seconds_left, FOR_EVER_SECONDS)),
        "context_length": workers[0].context_size,
    }
