"""OpenAI's Responses API."""

from fastapi import APIRouter, Request, Response
from starlette.responses import JSONResponse

from orchestrator.api.common.opencode import with_opencode_errors
from orchestrator.api.http.bodies import read_json
from orchestrator.api.http.errors import ErrorInfo, error_format_of
from orchestrator.api.http.limits import limits_of
from orchestrator.api.http.openapi import JSON, described
from orchestrator.api.http.request_record import observed
from orchestrator.api.http.responses import WholeResponse
from orchestrator.api.open_responses.context import ResponseContext
from orchestrator.api.open_responses.replies import ResponseEventStream, ResponseWriter
from orchestrator.api.open_responses.requests import ResponseBody
from orchestrator.api.open_responses.schemas import DeletedResponse, ResponseEvent, ResponseObject
from orchestrator.api.open_responses.store import ResponseStore
from orchestrator.errors import InvalidRequest
from orchestrator.service.service import Service


def response_routes(
    service: Service, keep_alive_seconds: float, store: ResponseStore | None = None
) -> APIRouter:
    router = APIRouter(prefix="/v1")
    store = ResponseStore() if store is None else store

    def not_found(request: Request, identifier: str) -> Response:
        message = f"The response {identifier[:80]!r} was not found. {store.terms}"
        fault = ErrorInfo(404, message, "response_not_found")
        return JSONResponse(error_format_of(request.scope).body(fault), fault.status)

    @router.post("/responses")
    @described(takes=ResponseBody, gives=ResponseObject, streams=ResponseEvent)
    async def create_response(request: Request) -> Response:
        exchange = ResponseContext(await read_json(request), store, limits_of(request))
        events = observed(exchange.body.model, service.answer(exchange.request))
        events = with_opencode_errors(events, request.headers, exchange.request, service)
        writer = ResponseWriter(exchange)
        if exchange.body.stream:
            return ResponseEventStream(writer, events, keep_alive_seconds)
        return WholeResponse(lambda: writer.whole(events))

    @router.get("/responses/{response_id}")
    @described(gives=ResponseObject)
    async def get_response(request: Request, response_id: str, stream: bool = False) -> Response:
        if stream:
            message = "A stored response cannot be streamed again. Leave stream out."
            raise InvalidRequest(message, param="stream")
        stored = store.get(response_id)
        return Response(stored.body, media_type=JSON) if stored else not_found(request, response_id)

    @router.delete("/responses/{response_id}")
    @described(gives=DeletedResponse)
    async def delete_response(request: Request, response_id: str) -> Response:
        if not store.remove(response_id):
            return not_found(request, response_id)
        return JSONResponse({"id": response_id, "object": "response", "deleted": True})

    return router
