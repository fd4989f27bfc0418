"""/v1/explain: the prompt and the settings that a request of any dialect would run with."""

from dataclasses import dataclass

from fastapi import APIRouter, Response
from fastapi import Request as HttpRequest

from orchestrator.api.anthropic.requests import CountBody
from orchestrator.api.common.generation import GenerationBody
from orchestrator.api.http.bodies import Json, read_json, validated
from orchestrator.api.http.limits import check_request, limits_of
from orchestrator.api.http.openapi import described
from orchestrator.api.http.responses import WholeResponse
from orchestrator.api.llama_server.requests import InfillBody, LlamaServerBody, RawCompletionBody
from orchestrator.api.llama_server.routes import checked_request
from orchestrator.api.ollama import generation as ollama
from orchestrator.api.ollama.requests import OllamaChatBody, OllamaGenerateBody, OllamaTextBody
from orchestrator.api.open_responses.context import ResponseContext
from orchestrator.api.open_responses.requests import ResponseBody
from orchestrator.api.open_responses.store import ResponseStore
from orchestrator.api.openai.chat_request import ChatBody
from orchestrator.api.openai.edits import EditBody
from orchestrator.api.openai.requests import CompletionBody
from orchestrator.api.podium.dialects import Route, route_for
from orchestrator.request import Request
from orchestrator.service.inventory import Inventory
from orchestrator.service.service import Service
from orchestrator.service.text.explanation import Explanation

BODIES: dict[Route, type[GenerationBody]] = {
    "/v1/chat/completions": ChatBody,
    "/v1/completions": CompletionBody,
    "/v1/edits": EditBody,
    "/v1/messages": CountBody,  # the same, but it needs no max_tokens
    "/completion": RawCompletionBody,
    "/infill": InfillBody,
}
OLLAMA_BODIES: dict[Route, type[OllamaTextBody]] = {
    "/api/chat": OllamaChatBody,
    "/api/generate": OllamaGenerateBody,
}
OllamaBody = OllamaChatBody | OllamaGenerateBody
OpenAIBody = ChatBody | CompletionBody | EditBody | ResponseBody


@dataclass(frozen=True, kw_only=True)
class RouteExplanation(Explanation):
    route: Route  # whose dialect the body was read in


def explain_routes(
    service: Service, responses: ResponseStore | None = None, inventory: Inventory | None = None
) -> APIRouter:
    router = APIRouter(prefix="/v1")
    store = ResponseStore() if responses is None else responses
    descriptions = inventory or Inventory(service)

    async def translate(request: HttpRequest, route: Route, data: Json) -> Request:
        if route == "/v1/responses":
            exchange = ResponseContext(data, store, limits_of(request))
            exchange.check_author()
            return exchange.request
        if route in OLLAMA_BODIES:
            given = validated(OLLAMA_BODIES[route], data)
            model = await service.model(given.model)
            return await ollama.checked_request(descriptions, model, request, given)
        body = validated(BODIES[route], data)
        if isinstance(body, LlamaServerBody):
            return await checked_request(service, request, body)
        return check_request(limits_of(request), body.to_request())

    @router.post("/explain")
    @described(
        takes=OpenAIBody | CountBody | RawCompletionBody | InfillBody | OllamaBody,
        gives=RouteExplanation,
    )
    async def explain(request: HttpRequest, route: Route | None = None) -> Response:
        data = await read_json(request)
        is_anthropic = "anthropic-version" in request.headers
        meant = route or route_for(data, from_anthropic_client=is_anthropic)
        asked = await translate(request, meant, data)

        async def explained() -> RouteExplanation:
            return RouteExplanation(route=meant, **vars(await service.explain(asked)))

        return WholeResponse(explained)

    return router
