"""/v1/edits, which OpenAI has retired and LocalAI still serves."""

from fastapi import APIRouter, Response
from fastapi import Request as HttpRequest

from orchestrator.api.common.generation import GenerationBody
from orchestrator.api.http.bodies import Items, read_json, validated
from orchestrator.api.http.limits import check_request, limits_of
from orchestrator.api.http.openapi import described
from orchestrator.api.http.request_record import observed
from orchestrator.api.http.responses import WholeResponse
from orchestrator.api.openai.choices import CompletionChunkWriter
from orchestrator.errors import InvalidRequest
from orchestrator.request import Edit, Request
from orchestrator.service.service import Service


class EditBody(GenerationBody):
    instruction: str
    input: str | Items[str] = ""

    def to_request(self) -> Request:
        if self.stream:
            raise InvalidRequest("Edits are not streamed. Leave stream out.", param="stream")
        texts = [self.input] if isinstance(self.input, str) else self.input or [""]
        return self.request_for(tuple(Edit(text, self.instruction) for text in texts))


class EditWriter(CompletionChunkWriter):
    id_prefix = "edit-"
    whole_object = "edit"


def edit_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.post("/edits")
    @described(takes=EditBody)
    async def edits(request: HttpRequest) -> Response:
        body = validated(EditBody, await read_json(request))
        checked = check_request(limits_of(request), body.to_request())
        events = observed(body.model, service.answer(checked))
        return WholeResponse(lambda: EditWriter(body.model).whole(events))

    return router
