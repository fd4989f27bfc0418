"""Anthropic's Messages API."""

from fastapi import APIRouter, Request, Response

from orchestrator.api.anthropic.replies import MessageWriter
from orchestrator.api.anthropic.requests import CountBody, MessagesBody
from orchestrator.api.anthropic.schemas import MessageEvent, MessageObject, TokenCount
from orchestrator.api.common.opencode import with_opencode_errors
from orchestrator.api.http.bodies import Json, read_json, validated
from orchestrator.api.http.limits import check_request, limits_of
from orchestrator.api.http.openapi import described
from orchestrator.api.http.request_record import observed
from orchestrator.api.http.responses import StreamResponse, WholeResponse
from orchestrator.errors import ContextOverflow
from orchestrator.service.service import Service


def anthropic_routes(service: Service, keep_alive_seconds: float) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.post("/messages")
    @described(takes=MessagesBody, gives=MessageObject, streams=MessageEvent)
    async def create_message(request: Request) -> Response:
        body = validated(MessagesBody, await read_json(request))
        asked = check_request(limits_of(request), body.to_request())
        events, writer = observed(body.model, service.answer(asked)), MessageWriter(body)
        events = with_opencode_errors(events, request.headers, asked, service)
        if body.stream:
            return StreamResponse(writer.chunks(events), keep_alive_seconds, writer.ping)
        return WholeResponse(lambda: writer.whole(events))

    @router.post("/messages/count_tokens")
    @described(takes=CountBody, gives=TokenCount)
    async def count_tokens(request: Request) -> Response:
        body = validated(CountBody, await read_json(request))
        asked = check_request(limits_of(request), body.to_request())

        async def count() -> Json:
            try:
                explanation = await service.explain(asked)
            except ContextOverflow as overflow:  # a client counts to learn just that
                if not overflow.exact:
                    raise
                return {"input_tokens": overflow.prompt_tokens, "warnings": []}
            return {"input_tokens": explanation.num_tokens, "warnings": explanation.warnings}

        return WholeResponse(count)

    return router
