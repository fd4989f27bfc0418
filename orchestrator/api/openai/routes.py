"""OpenAI's routes for chat completions, completions and models."""

import time

from fastapi import APIRouter, Request, Response

from orchestrator.api.common.generation import GenerationBody
from orchestrator.api.common.opencode import with_opencode_errors
from orchestrator.api.http.bodies import Json, read_json, validated
from orchestrator.api.http.limits import check_request, limits_of
from orchestrator.api.http.openapi import described
from orchestrator.api.http.request_record import observed
from orchestrator.api.http.responses import StreamResponse, WholeResponse
from orchestrator.api.openai.chat_request import ChatBody
from orchestrator.api.openai.choices import ChatChunkWriter, CompletionChunkWriter
from orchestrator.api.openai.replies import ChunkWriter
from orchestrator.api.openai.requests import CompletionBody
from orchestrator.api.openai.schemas import (
    ChatChunk,
    ChatCompletion,
    Completion,
    ModelCard,
    ModelList,
)
from orchestrator.service.models.cards import ModelInfo
from orchestrator.service.service import Service


class EngineBody(CompletionBody):
    """The path names the model."""

    model: str = ""


def openai_routes(service: Service, keep_alive_seconds: float) -> APIRouter:
    router = APIRouter(prefix="/v1")
    started = int(time.time())

    def answer(request: Request, body: GenerationBody, writer: ChunkWriter) -> Response:
        asked = check_request(limits_of(request), body.to_request())
        events = observed(body.model, service.answer(asked))
        events = with_opencode_errors(events, request.headers, asked, service)
        why = body.include_stopped_by
        if not body.stream:
            return WholeResponse(lambda: writer.whole(events, include_stopped_by=why))
        usage = body.stream_options.include_usage
        chunks = writer.chunks(events, include_usage=usage, include_stopped_by=why)
        return StreamResponse(chunks, keep_alive_seconds)

    def describe(card: ModelInfo) -> Json:
        return {
            "id": card.name,
            "object": "model",
            "created": started,
            "owned_by": "podium",
            "description": card.description,
            "context_length": card.context_length,
            "context_reason": card.context_reason,
            "capabilities": card.capabilities,
            "input_modalities": card.input_modalities,
            "memory_bytes": card.memory_bytes,
            "alias_of": card.alias_of,
        }

    @router.post("/chat/completions")
    @described(takes=ChatBody, gives=ChatCompletion, streams=ChatChunk)
    async def chat_completions(request: Request) -> Response:
        body = validated(ChatBody, await read_json(request))
        return answer(request, body, ChatChunkWriter(body.model, legacy_calls=bool(body.functions)))

    @router.post("/completions")
    @described(takes=CompletionBody, gives=Completion, streams=Completion)
    async def completions(request: Request) -> Response:
        body = validated(CompletionBody, await read_json(request))
        return answer(request, body, CompletionChunkWriter(body.model))

    @router.post("/engines/{model:path}/completions")
    @described(takes=EngineBody, gives=Completion, streams=Completion)
    async def engine_completions(request: Request, model: str) -> Response:
        body = validated(EngineBody, await read_json(request) | {"model": model})
        return answer(request, body, CompletionChunkWriter(model))

    @router.get("/models")
    @described(gives=ModelList)
    async def models() -> Json:
        return {"object": "list", "data": [describe(card) for card in await service.cards()]}

    @router.get("/models/{name:path}")
    @described(gives=ModelCard)
    async def model(name: str) -> Json:
        (card,) = await service.cards(name)
        return describe(card)

    return router
