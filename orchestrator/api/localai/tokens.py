"""/v1/tokenize and /v1/detokenize, as LocalAI and llama-server have them."""

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from orchestrator.api.common.sampling import TokenId
from orchestrator.api.http.bodies import Items, Json, RequestFields, read_json, validated
from orchestrator.api.http.encoding import encoded_array
from orchestrator.api.http.openapi import described
from orchestrator.api.http.responses import WholeResponse
from orchestrator.service.default_model import choose_model
from orchestrator.service.service import Service
from orchestrator.service.tokenization import detokenize, token_pieces, tokenize


class TokenizeBody(RequestFields):
    model: str = ""
    content: str
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


class DetokenizeBody(RequestFields):
    model: str = ""
    tokens: Items[TokenId]


@dataclass(frozen=True)
class TokenPiece:
    id: int
    piece: str | list[int]  # its bytes, if they are no whole characters


@dataclass(frozen=True)
class Tokenized:
    tokens: list[int] | list[TokenPiece]


@dataclass(frozen=True)
class Detokenized:
    content: str


def token_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1")

    async def model_for(request: Request, named: str) -> str:
        return (await choose_model(service, named or request.query_params.get("model", ""))).name

    async def tokenized(model: str, body: TokenizeBody) -> Json:
        tokens = await tokenize(
            service, model, body.content, as_prompt=body.add_special, plain=not body.parse_special
        )
        if not body.with_pieces:
            return {"tokens": tokens}
        pieces = await token_pieces(service, model, tokens)
        return {"tokens": await encoded_array(map(_token_piece, tokens, pieces))}

    @router.post("/tokenize")
    @described(takes=TokenizeBody, gives=Tokenized)
    async def to_tokens(request: Request) -> Response:
        body = validated(TokenizeBody, await read_json(request))
        model = await model_for(request, body.model)
        return WholeResponse(lambda: tokenized(model, body))

    @router.post("/detokenize")
    @described(takes=DetokenizeBody)
    async def to_text(request: Request) -> Detokenized:
        body = validated(DetokenizeBody, await read_json(request))
        model = await model_for(request, body.model)
        return Detokenized(await detokenize(service, model, body.tokens))

    return router


def _token_piece(token: int, piece: bytes) -> TokenPiece:
    try:
        return TokenPiece(token, piece.decode())
    except UnicodeDecodeError:
        return TokenPiece(token, list(piece))
