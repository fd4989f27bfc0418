"""/v1/explain: the prompt and the settings that a chat or a completion would run with."""

from fastapi import APIRouter, Request, Response

from orchestrator.api.http.bodies import read_json, validated
from orchestrator.api.http.limits import check_request, limits_of
from orchestrator.api.http.openapi import described
from orchestrator.api.http.responses import WholeResponse
from orchestrator.api.openai.chat_request import ChatBody
from orchestrator.api.openai.requests import CompletionBody
from orchestrator.service.service import Service
from orchestrator.service.text.explanation import Explanation


def explain_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.post("/explain")
    @described(takes=ChatBody | CompletionBody, gives=Explanation)
    async def explain(request: Request) -> Response:
        data = await read_json(request)
        body = validated(ChatBody if "messages" in data else CompletionBody, data)
        checked = check_request(limits_of(request), body.to_request())
        return WholeResponse(lambda: service.explain(checked))

    return router
