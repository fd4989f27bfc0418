"""Turns a request into a plan for one worker, and keeps each worker's model profile."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from weakref import WeakKeyDictionary

from backends.protocol import worker_pb2 as pb
from orchestrator.config.catalog import Model
from orchestrator.config.settings import resolve_settings
from orchestrator.conversation import Conversation
from orchestrator.errors import InvalidRequest
from orchestrator.pool.worker.client import Worker
from orchestrator.pool.worker.load_options import LoadDefaults
from orchestrator.request import Request
from orchestrator.service.sandbox import Sandbox
from orchestrator.service.tasks import GENERATE, require
from orchestrator.service.text.biases import with_biased_tokens
from orchestrator.service.text.cache_account.history import PromptHistory
from orchestrator.service.text.explanation import Explanation, explain
from orchestrator.service.text.media_input.loader import MediaLoader
from orchestrator.service.text.media_input.modalities import leave_out_of_results, refusal, takes
from orchestrator.service.text.plan import GenerationPlan
from orchestrator.service.text.profile import ModelProfile, build_profile
from orchestrator.service.text.rendering import Renderer
from orchestrator.service.text.truncation import PromptFitter

KnownModels = Iterable[tuple[Model, pb.ModelFacts | None]]


class RequestPlanner:
    def __init__(
        self, sandbox: Sandbox, other_models: Callable[[], Awaitable[KnownModels]]
    ) -> None:
        """A refusal suggests one of `other_models`."""
        self._sandbox = sandbox
        self._other_models = other_models
        self._profiles: WeakKeyDictionary[Worker, tuple[Model, asyncio.Task[ModelProfile]]] = (
            WeakKeyDictionary()
        )

    async def plan(
        self, request: Request, model: Model, worker: Worker, loader: MediaLoader
    ) -> GenerationPlan:
        require(GENERATE, model.name, worker.facts)
        if request.top_logprobs is not None and not worker.can(pb.CAPABILITY_LOGPROBS):
            message = f"The backend of {model.name!r} gives no logprobs. Leave the field out."
            raise InvalidRequest(message, param="logprobs")
        request = await self._with_media(request, model, worker.facts, loader)
        is_chat = isinstance(request.prompts[0], Conversation)
        profile = await self.profile(model, worker, for_chat=is_chat)
        if request.replaces_stopwords:
            profile = profile.without_stopwords()
        renderer = Renderer(profile, self._sandbox)
        request = await with_biased_tokens(request, worker)
        settings = resolve_settings(model, request.settings, worker.facts.sampling_defaults)
        fitter = PromptFitter(request, renderer, worker, settings["max_tokens"].value)
        prompts = [await fitter.prepare(prompt) for prompt in request.prompts]
        return GenerationPlan(request, profile, settings, prompts)

    async def explain(
        self,
        plan: GenerationPlan,
        worker: Worker,
        history: PromptHistory | None,
        defaults: LoadDefaults,
    ) -> Explanation:
        return await explain(plan, worker, history, defaults, Renderer(plan.profile, self._sandbox))

    async def _with_media(
        self, request: Request, model: Model, facts: pb.ModelFacts, loader: MediaLoader
    ) -> Request:
        """Nothing is decoded or fetched that the model cannot take."""
        given, *others = request.prompts
        if not (isinstance(given, Conversation) and given.media):
            return request
        conversation, notices = leave_out_of_results(given, facts)
        for media in conversation.media:
            if not takes(facts, media):
                raise refusal(media, model, await self._other_models(), facts.projector_fault)
        prompts = (await loader.load(conversation), *others)
        return replace(request, prompts=prompts, notices=request.notices + notices)

    async def profile(
        self, model: Model, worker: Worker, *, for_chat: bool = False
    ) -> ModelProfile:
        known = self._profiles.get(worker)
        if known is None or known[0] is not model or _has_failed(known[1], for_chat):
            building = asyncio.create_task(build_profile(model, worker.facts, self._sandbox))
            known = self._profiles[worker] = (model, building)
        return await asyncio.shield(known[1])


def _has_failed(building: asyncio.Task[ModelProfile], for_chat: bool) -> bool:
    """The cause may have passed, as a moment of swapping does. Only a chat needs the template."""
    if not building.done():
        return False
    if building.cancelled() or building.exception():
        return True
    return for_chat and building.result().probe_failed
