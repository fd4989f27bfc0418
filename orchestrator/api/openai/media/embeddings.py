"""OpenAI's /v1/embeddings."""

from base64 import b64encode
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field, field_validator, model_validator

from orchestrator.api.http.bodies import Json, read_json, validated
from orchestrator.api.http.encoding import encoded_array
from orchestrator.api.http.openapi import ResponseSchema, described
from orchestrator.api.http.request_record import note_model
from orchestrator.api.http.responses import WholeResponse
from orchestrator.api.openai.media.common import MediaBody
from orchestrator.errors import InvalidRequest
from orchestrator.notice import Notice
from orchestrator.service.media.embedding import MAX_INPUTS, embed, floats
from orchestrator.service.service import Service

MAX_DIMENSIONS = 2**16

Text = Annotated[str, Field(min_length=1)]


def check_count(param: str, items: list[Any]) -> None:
    if not 0 < len(items) <= MAX_INPUTS:
        raise InvalidRequest(
            f"{param} has {len(items)} items. Give from 1 to {MAX_INPUTS} in one request.",
            param=param,
        )


class ScoringBody(MediaBody):
    """The fields with which clients ask to have a long input cut, each in its vendor's way."""

    truncate: bool | Literal["END", "NONE"] = False  # Ollama, Jina and TEI; the words are Cohere's
    truncation: bool = False  # Voyage

    @model_validator(mode="before")
    @classmethod
    def _other_spellings(cls, data: Any) -> Any:
        """A cut of the start, or to a length of the request's own, is ignored with a warning."""
        if not isinstance(data, dict):
            return data
        if data.get("truncate_prompt_tokens") == -1:  # vLLM
            return data | {"truncate_prompt_tokens": None, "truncate": True}
        if data.get("truncate") == "START":
            return data | {"truncate": None, "truncate: START": True}
        return data

    @property
    def truncates(self) -> bool:
        return self.truncation or self.truncate in (True, "END")


class EmbeddingBody(ScoringBody):
    model: str
    input: list[Text]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Annotated[int, Field(ge=1, le=MAX_DIMENSIONS)] | None = None

    @field_validator("input", mode="before", json_schema_input_type=Text | list[Text])
    @classmethod
    def _listed(cls, given: Any) -> list[Any]:
        items = given if isinstance(given, list) else [given]
        if any(isinstance(item, int | list) for item in items[:MAX_INPUTS]):
            raise InvalidRequest(
                "input holds token ids, which may be another tokenizer's. Send text. With "
                "LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False.",
                param="input",
            )
        check_count("input", items)
        return items


class EngineEmbeddingBody(EmbeddingBody):
    model: str = ""  # the path names it


class Embedding(ResponseSchema):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class ScoringUsage(ResponseSchema):
    prompt_tokens: int
    total_tokens: int


class EmbeddingList(ResponseSchema):
    object: Literal["list"]
    model: str
    data: list[Embedding]
    usage: ScoringUsage
    warnings: list[Notice]


def embedding_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1")

    async def answer(body: EmbeddingBody) -> Json:
        note_model(body.model)
        result = await embed(
            service, body.model, body.input, body.dimensions, body.notices, truncate=body.truncates
        )
        note_model(body.model, result.prompt_tokens)
        spell = b64encode if body.encoding_format == "base64" else floats
        items = (
            {"object": "embedding", "index": index, "embedding": spell(vector)}
            for index, vector in enumerate(result.vectors)
        )
        return {
            "object": "list",
            "model": body.model,
            "data": await encoded_array(items),
            "usage": {"prompt_tokens": result.prompt_tokens, "total_tokens": result.prompt_tokens},
            "warnings": result.notices,
        }

    @router.post("/embeddings")
    @described(takes=EmbeddingBody, gives=EmbeddingList)
    async def embeddings(request: Request) -> Response:
        body = validated(EmbeddingBody, await read_json(request))
        return WholeResponse(lambda: answer(body))

    @router.post("/engines/{model:path}/embeddings")
    @described(takes=EngineEmbeddingBody, gives=EmbeddingList)
    async def engine_embeddings(request: Request, model: str) -> Response:
        body = validated(EngineEmbeddingBody, await read_json(request) | {"model": model})
        return WholeResponse(lambda: answer(body))

    return router
