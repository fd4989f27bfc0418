"""/api/embed, and the older /api/embeddings."""

import time
from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import Field

from orchestrator.api.common.sampling import INT32_MAX
from orchestrator.api.http.bodies import Items, Json, read_json, validated
from orchestrator.api.http.encoding import encoded_array
from orchestrator.api.http.openapi import described
from orchestrator.api.http.request_record import note_model
from orchestrator.api.http.responses import WholeResponse
from orchestrator.api.ollama.fields import OllamaRunBody
from orchestrator.api.ollama.replies import nanoseconds
from orchestrator.api.ollama.residency import Residency
from orchestrator.api.ollama.schemas import OllamaEmbedding, OllamaEmbeddings
from orchestrator.service.media.embedding import MAX_INPUTS, Embeddings, embed, floats
from orchestrator.service.service import Service
from orchestrator.service.tasks import WrongKindOfModel


class OllamaEmbedBody(OllamaRunBody):
    input: str | Annotated[Items[str], Field(max_length=MAX_INPUTS)] = ""
    truncate: bool = True
    dimensions: Annotated[int, Field(ge=0, le=INT32_MAX)] = 0


class OllamaEmbeddingsBody(OllamaRunBody):
    prompt: str = ""


def embedding_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api")

    async def embedded(
        request: Request,
        body: OllamaRunBody,
        given: str | list[str],
        dimensions: int = 0,
        *,
        truncate: bool = False,
    ) -> Embeddings:
        model = await service.model(body.model)
        residency = Residency(service, model, body, request)
        notices = [*body.ignored().notices(), *residency.notices]
        if not given:
            await residency.load()
            return Embeddings([], 0, notices)
        note_model(model.name)
        texts = [given] if isinstance(given, str) else given
        await service.raise_context(model, body.options.num_ctx)
        try:
            with residency.applied_after():
                result = await embed(
                    service, model.name, texts, dimensions, notices, truncate=truncate, at_most=True
                )
        except WrongKindOfModel as error:
            message = f"{body.model!r} does not support embeddings. {error.message}"
            raise WrongKindOfModel(message, param=error.param) from None
        note_model(model.name, result.prompt_tokens)
        return result

    @router.post("/embed")
    @described(takes=OllamaEmbedBody, gives=OllamaEmbeddings)
    async def embed_many(request: Request) -> Response:
        body = validated(OllamaEmbedBody, await read_json(request))

        async def answer() -> Json:
            arrived_at = time.monotonic()
            result = await embedded(
                request, body, body.input, body.dimensions, truncate=body.truncate
            )
            seconds = time.monotonic() - arrived_at
            return {
                "model": body.model,
                "embeddings": await encoded_array(map(floats, result.vectors)),
                "total_duration": nanoseconds(seconds),
                "load_duration": nanoseconds(seconds - result.worker_seconds),
                "prompt_eval_count": result.prompt_tokens,
                "warnings": result.notices,
            }

        return WholeResponse(answer)

    @router.post("/embeddings")
    @described(takes=OllamaEmbeddingsBody, gives=OllamaEmbedding)
    async def embed_one(request: Request) -> Response:
        body = validated(OllamaEmbeddingsBody, await read_json(request))

        async def answer() -> Json:
            result = await embedded(request, body, body.prompt)
            return {"embedding": floats(b"".join(result.vectors)), "warnings": result.notices}

        return WholeResponse(answer)

    return router
