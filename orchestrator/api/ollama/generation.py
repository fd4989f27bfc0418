"""/api/chat and /api/generate."""

from contextlib import aclosing
from dataclasses import replace

from fastapi import APIRouter, Response
from fastapi import Request as HttpRequest

from orchestrator.api.common.replies import Events
from orchestrator.api.http.bodies import Json, read_json, validated
from orchestrator.api.http.limits import check_request, limits_of
from orchestrator.api.http.openapi import described
from orchestrator.api.http.request_record import note_failure, observed
from orchestrator.api.http.responses import JsonLinesResponse, WholeResponse
from orchestrator.api.ollama.replies import ChatFrameWriter, FrameWriter, GenerateFrameWriter
from orchestrator.api.ollama.requests import OllamaChatBody, OllamaGenerateBody, OllamaTextBody
from orchestrator.api.ollama.residency import Residency
from orchestrator.api.ollama.schemas import OllamaChatFrame, OllamaGenerateFrame
from orchestrator.config.catalog import Model
from orchestrator.conversation import Conversation
from orchestrator.errors import InvalidRequest, PodiumError
from orchestrator.prompt.jinja.template import THINKING_SWITCHES
from orchestrator.request import Request
from orchestrator.service.inventory import Inventory, ModelDescription
from orchestrator.service.service import Service
from orchestrator.service.tasks import WrongKindOfModel
from orchestrator.service.text.infill import CannotFillIn


def generation_routes(
    service: Service, inventory: Inventory, keep_alive_seconds: float
) -> APIRouter:
    router = APIRouter(prefix="/api")

    async def answer(request: HttpRequest, body: OllamaTextBody, writer: FrameWriter) -> Response:
        try:
            model = await service.model(body.model)
        except PodiumError as error:
            note_failure(error)
            raise
        residency = Residency(service, model, body, request)
        if body.is_empty:
            return WholeResponse(lambda: _load_or_unload(body, residency, writer))
        asked = await checked_request(inventory, model, request, body)
        asked = replace(asked, notices=asked.notices + residency.notices)
        if body.render_only:
            return WholeResponse(lambda: rendered(asked, writer))
        events = observed(model.name, _answered(service.answer(asked), body, residency))
        if body.stream:
            return JsonLinesResponse(writer.chunks(events), keep_alive_seconds, writer.ping)
        return WholeResponse(lambda: writer.whole(events))

    async def rendered(asked: Request, writer: FrameWriter) -> Json:
        explanation = await service.explain(asked)
        info = {"rendered_template": explanation.prompt}
        return writer.last_frame(_debug_info=info, warnings=explanation.warnings)

    @router.post("/chat")
    @described(takes=OllamaChatBody, gives=OllamaChatFrame, streams=OllamaChatFrame)
    async def chat(request: HttpRequest) -> Response:
        body = validated(OllamaChatBody, await read_json(request))
        return await answer(request, body, ChatFrameWriter(body.model))

    @router.post("/generate")
    @described(takes=OllamaGenerateBody, gives=OllamaGenerateFrame, streams=OllamaGenerateFrame)
    async def generate(request: HttpRequest) -> Response:
        body = validated(OllamaGenerateBody, await read_json(request))
        return await answer(request, body, GenerateFrameWriter(body.model))

    return router


async def checked_request(
    inventory: Inventory, model: Model, request: HttpRequest, body: OllamaTextBody
) -> Request:
    """With `think` settled, which depends on the model."""
    asked = check_request(limits_of(request), body.to_request())
    conversation = asked.prompts[0]
    if body.think is False or asked.template or not isinstance(conversation, Conversation):
        return asked
    description = await inventory.glance(model)
    if body.think is None:
        if not _thinks_unasked(description):
            return asked
        # As a switch, since an effort of our choosing would replace the template's own.
        switches = dict.fromkeys(THINKING_SWITCHES, True)
        return replace(asked, prompts=(replace(conversation, template_variables=switches),))
    if description.files.header and not description.thinks:
        raise InvalidRequest(
            f"{body.model!r} does not support thinking: its template has no place for it. Leave "
            "think out, or set it to false.",
            param="think",
        )
    return asked


def _thinks_unasked(description: ModelDescription) -> bool:
    """A model that can think does, unless its YAML has a say."""
    config = description.model.config
    has_switch = any(name in config.chat_template_kwargs for name in THINKING_SWITCHES)
    return not (config.reasoning.disable or config.reasoning_effort or has_switch) and (
        description.thinks
    )


async def _load_or_unload(body: OllamaTextBody, residency: Residency, writer: FrameWriter) -> Json:
    if body.keep_alive == 0:
        await residency.unload()
        return writer.last_frame(done_reason="unload")
    await residency.load()
    return writer.last_frame(done_reason="load", warnings=residency.notices)


async def _answered(events: Events, body: OllamaTextBody, residency: Residency) -> Events:
    """Clients tell a missing capability by the words that Ollama has for it."""
    try:
        async with aclosing(events):
            with residency.applied_after():
                first = await anext(events)
            yield first
            async for batch in events:
                yield batch
    except CannotFillIn as error:
        message = f"{body.model!r} does not support insert. {error.message}"
        raise CannotFillIn(message, param=error.param) from None
    except WrongKindOfModel as error:
        task = "chat" if isinstance(body, OllamaChatBody) else "generate"
        message = f"{body.model!r} does not support {task}. {error.message}"
        raise WrongKindOfModel(message, param=error.param) from None
