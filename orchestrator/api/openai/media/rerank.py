"""/v1/rerank and /v2/rerank, in a shape that clients of Jina, Cohere and LocalAI all read."""

import secrets
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import Field, field_validator

from orchestrator.api.http.bodies import Json, RequestFields, read_json, validated
from orchestrator.api.http.openapi import ResponseSchema, described
from orchestrator.api.http.request_record import note_model
from orchestrator.api.http.responses import WholeResponse
from orchestrator.api.openai.media.embeddings import ScoringBody, ScoringUsage, Text, check_count
from orchestrator.notice import Notice
from orchestrator.service.media.reranking import rerank
from orchestrator.service.service import Service


class Document(RequestFields):
    text: str


class RerankBody(ScoringBody):
    model: str
    query: Text
    documents: list[Document]
    top_n: Annotated[int, Field(ge=1)] | None = None
    return_documents: bool = True

    @field_validator("documents", mode="before", json_schema_input_type=list[str | Document])
    @classmethod
    def _as_objects(cls, given: Any) -> Any:
        if not isinstance(given, list):
            return given
        check_count("documents", given)
        return [{"text": item} if isinstance(item, str) else item for item in given]


class RankedDocument(ResponseSchema):
    index: int
    relevance_score: float
    document: Document | None = None


class RankedDocuments(ResponseSchema):
    id: str
    model: str
    results: list[RankedDocument]
    usage: ScoringUsage
    warnings: list[Notice]


def rerank_routes(service: Service) -> APIRouter:
    router = APIRouter()

    async def answer(body: RerankBody) -> Json:
        note_model(body.model)
        texts = [document.text for document in body.documents]
        ranking = await rerank(
            service, body.model, body.query, texts, body.notices, truncate=body.truncates
        )
        note_model(body.model, ranking.prompt_tokens)
        return {
            "id": f"rerank-{secrets.token_hex(12)}",
            "model": body.model,
            "results": [
                {"index": index, "relevance_score": score}
                | ({"document": body.documents[index]} if body.return_documents else {})
                for index, score in ranking.scores[: body.top_n]
            ],
            "usage": dict.fromkeys(("prompt_tokens", "total_tokens"), ranking.prompt_tokens),
            "warnings": ranking.notices,
        }

    @router.post("/v2/rerank")
    @router.post("/v1/rerank")
    @described(takes=RerankBody, gives=RankedDocuments)
    async def rerank_documents(request: Request) -> Response:
        body = validated(RerankBody, await read_json(request))
        return WholeResponse(lambda: answer(body))

    return router
