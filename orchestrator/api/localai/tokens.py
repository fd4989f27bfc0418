"""LocalAI's /v1/tokenize and /v1/detokenize."""

from dataclasses import dataclass

from fastapi import APIRouter, Request

from orchestrator.api.common.sampling import TokenId
from orchestrator.api.http.bodies import Items, RequestFields, read_json, validated
from orchestrator.api.http.openapi import described
from orchestrator.service.service import Service
from orchestrator.service.tokenization import detokenize, tokenize


class TokenizeBody(RequestFields):
    model: str
    content: str


class DetokenizeBody(RequestFields):
    model: str
    tokens: Items[TokenId]


@dataclass(frozen=True)
class Tokenized:
    tokens: list[int]


@dataclass(frozen=True)
class Detokenized:
    content: str


def token_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.post("/tokenize")
    @described(takes=TokenizeBody)
    async def to_tokens(request: Request) -> Tokenized:
        body = validated(TokenizeBody, await read_json(request))
        return Tokenized(await tokenize(service, body.model, body.content))

    @router.post("/detokenize")
    @described(takes=DetokenizeBody)
    async def to_text(request: Request) -> Detokenized:
        body = validated(DetokenizeBody, await read_json(request))
        return Detokenized(await detokenize(service, body.model, body.tokens))

    return router
