"""llama-server's /completion, /infill and /props."""

from dataclasses import replace

from fastapi import APIRouter, Response
from fastapi import Request as HttpRequest

from backends.protocol import worker_pb2 as pb
from orchestrator.api.http.bodies import Json, read_json, validated
from orchestrator.api.http.limits import check_request, limits_of
from orchestrator.api.http.openapi import described
from orchestrator.api.http.request_record import observed
from orchestrator.api.http.responses import StreamResponse, WholeResponse
from orchestrator.api.llama_server.replies import ResultWriter, settings_json
from orchestrator.api.llama_server.requests import InfillBody, LlamaServerBody, RawCompletionBody
from orchestrator.api.llama_server.schemas import CompletionResult, ModelProperties
from orchestrator.config.catalog import Model
from orchestrator.config.settings import resolve_settings
from orchestrator.pool.worker.client import Worker
from orchestrator.request import Request
from orchestrator.service.default_model import choose_model
from orchestrator.service.service import Service
from orchestrator.service.tasks import GENERATE

Results = CompletionResult | list[CompletionResult]


async def checked_request(service: Service, request: HttpRequest, body: LlamaServerBody) -> Request:
    """With a model in it, even if the body names none."""
    asked = check_request(limits_of(request), body.to_request())
    named = body.model or request.query_params.get("model", "")
    model = await choose_model(service, named, infill=isinstance(body, InfillBody))
    return replace(asked, model=model.name, notices=asked.notices + model.notices)


def llama_server_routes(service: Service, keep_alive_seconds: float) -> APIRouter:
    router = APIRouter()

    async def answer(request: HttpRequest, kind: type[LlamaServerBody]) -> Response:
        body = validated(kind, await read_json(request))
        asked = await checked_request(service, request, body)
        events, writer = observed(asked.model, service.answer(asked)), ResultWriter(body, asked)
        if body.stream:
            return StreamResponse(writer.chunks(events), keep_alive_seconds)
        return WholeResponse(lambda: writer.whole(events))

    @router.post("/completion")
    @described(takes=RawCompletionBody, gives=Results, streams=CompletionResult)
    async def completion(request: HttpRequest) -> Response:
        return await answer(request, RawCompletionBody)

    @router.post("/infill")
    @described(takes=InfillBody, gives=Results, streams=CompletionResult)
    async def infill(request: HttpRequest) -> Response:
        return await answer(request, InfillBody)

    @router.get("/props")
    @described(gives=ModelProperties)
    async def properties(model: str = "") -> Json:
        chosen = await choose_model(service, model)
        served = await service.model(chosen.name)
        (facts,) = await service.facts([served])
        if facts is None:  # only loading it gives them, or the reason why it has none

            async def loaded_facts(_: Model, worker: Worker) -> pb.ModelFacts:
                return worker.facts

            facts = await service.use(chosen.name, GENERATE, loaded_facts)
        settings = resolve_settings(served, {}, facts.sampling_defaults)
        vocabulary = facts.vocabulary
        texts = {token.id: token.text for token in vocabulary.special_tokens}
        return {
            "model_alias": chosen.name,
            "model_path": chosen.name,  # clients show it, and the server's own paths are private
            "default_generation_settings": {
                "n_ctx": facts.context_size,
                "params": settings_json({name: one.value for name, one in settings.items()}),
            },
            "chat_template": served.templates.jinja or facts.chat_templates.get("default", ""),
            "bos_token": texts.get(vocabulary.bos, "") if vocabulary.HasField("bos") else "",
            "eos_token": texts.get(vocabulary.eos, "") if vocabulary.HasField("eos") else "",
            "modalities": {
                "vision": pb.CAPABILITY_SEE in facts.capabilities,
                "audio": pb.CAPABILITY_HEAR in facts.capabilities,
            },
            "warnings": chosen.notices,
        }

    return router
