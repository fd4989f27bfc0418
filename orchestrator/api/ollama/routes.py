"""All of Ollama's routes."""

from fastapi import APIRouter

from orchestrator.api.ollama.embedding import embedding_routes
from orchestrator.api.ollama.generation import generation_routes
from orchestrator.api.ollama.listing import listing_routes
from orchestrator.api.ollama.management import management_routes
from orchestrator.service.inventory import Inventory
from orchestrator.service.service import Service


def ollama_routes(
    service: Service, inventory: Inventory, keep_alive_seconds: float
) -> list[APIRouter]:
    return [
        listing_routes(service, inventory),
        generation_routes(service, inventory, keep_alive_seconds),
        embedding_routes(service),
        *([management_routes(service.library, keep_alive_seconds)] if service.library else []),
    ]
