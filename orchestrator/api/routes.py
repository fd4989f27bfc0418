"""Every router that a server offers."""

from fastapi import APIRouter

from orchestrator.api.anthropic.routes import anthropic_routes
from orchestrator.api.localai.gallery import gallery_routes
from orchestrator.api.localai.system import system_routes
from orchestrator.api.localai.text import text_routes
from orchestrator.api.open_responses.routes import response_routes
from orchestrator.api.openai.media.audio import audio_routes
from orchestrator.api.openai.media.embeddings import embedding_routes
from orchestrator.api.openai.media.images import image_routes
from orchestrator.api.openai.media.rerank import rerank_routes
from orchestrator.api.openai.routes import openai_routes
from orchestrator.api.podium.admin import admin_routes
from orchestrator.api.podium.doctor import check_routes
from orchestrator.service.service import Service


def all_routes(service: Service, keep_alive_seconds: float) -> list[APIRouter]:
    return [
        openai_routes(service, keep_alive_seconds),
        response_routes(service, keep_alive_seconds),
        anthropic_routes(service, keep_alive_seconds),
        embedding_routes(service),
        rerank_routes(service),
        audio_routes(service),
        image_routes(service),
        admin_routes(service),
        check_routes(service),
        system_routes(service),
        text_routes(service),
        *([gallery_routes(service.gallery)] if service.gallery else []),
    ]
