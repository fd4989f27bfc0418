"""Every router that a server offers."""

from fastapi import APIRouter

from orchestrator.api.anthropic.routes import anthropic_routes
from orchestrator.api.llama_server.routes import llama_server_routes
from orchestrator.api.localai.gallery import gallery_routes
from orchestrator.api.localai.system import system_routes
from orchestrator.api.localai.tokens import token_routes
from orchestrator.api.ollama.routes import ollama_routes
from orchestrator.api.open_responses.routes import response_routes
from orchestrator.api.open_responses.store import ResponseStore
from orchestrator.api.openai.edits import edit_routes
from orchestrator.api.openai.media.audio import audio_routes
from orchestrator.api.openai.media.embeddings import embedding_routes
from orchestrator.api.openai.media.images import image_routes
from orchestrator.api.openai.media.rerank import rerank_routes
from orchestrator.api.openai.routes import openai_routes
from orchestrator.api.podium.admin import admin_routes
from orchestrator.api.podium.doctor import doctor_routes
from orchestrator.api.podium.explain import explain_routes
from orchestrator.api.podium.installs import install_routes
from orchestrator.service.inventory import Inventory
from orchestrator.service.service import Service


def all_routes(service: Service, keep_alive_seconds: float) -> list[APIRouter]:
    responses, inventory = ResponseStore(), Inventory(service)
    return [
        openai_routes(service, keep_alive_seconds),
        explain_routes(service, responses, inventory),
        response_routes(service, keep_alive_seconds, responses),
        anthropic_routes(service, keep_alive_seconds),
        llama_server_routes(service, keep_alive_seconds),
        *ollama_routes(service, inventory, keep_alive_seconds),
        embedding_routes(service),
        rerank_routes(service),
        audio_routes(service),
        image_routes(service),
        admin_routes(service),
        doctor_routes(service),
        system_routes(service),
        token_routes(service),
        edit_routes(service),
        *([gallery_routes(service.gallery)] if service.gallery else []),
        *([install_routes(service, service.gallery)] if service.gallery else []),
    ]
