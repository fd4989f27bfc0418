"""Tokens, and OpenAI's retired edits, which LocalAI still serves."""

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from orchestrator import request as asking
from orchestrator.api.http.bodies import Items, RequestFields, read_json, validated
from orchestrator.api.http.responses import WholeResponse
from orchestrator.api.middleware.limits import check_request, limits_of
from orchestrator.api.middleware.observability import observed
from orchestrator.api.openai.choices import CompletionChunkWriter
from orchestrator.api.openai.requests import GenerationBody, TokenId
from orchestrator.api.openapi import described
from orchestrator.errors import InvalidRequest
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


class EditBody(GenerationBody):
    instruction: str
    input: str | Items[str] = ""

    def to_request(self) -> asking.Request:
        if self.stream:
            raise InvalidRequest("Edits are not streamed. Leave stream out.", param="stream")
        texts = [self.input] if isinstance(self.input, str) else self.input or [""]
        return self.request_for(tuple(asking.Edit(text, self.instruction) for text in texts))


class EditWriter(CompletionChunkWriter):
    id_prefix = "edit-"
    whole_object = "edit"


def text_routes(service: Service) -> APIRouter:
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

    @router.post("/edits")
    @described(takes=EditBody)
    async def edits(request: Request) -> Response:
        body = validated(EditBody, await read_json(request))
        asked = check_request(limits_of(request), body.to_request())
        events = observed(body.model, service.answer(asked))
        return WholeResponse(lambda: EditWriter(body.model).whole(events))

    return router
