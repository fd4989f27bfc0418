"""The functions that routes call."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar
from weakref import WeakKeyDictionary

from backends.protocol import worker_pb2 as pb
from backends.registry import BackendEntry
from orchestrator.config.catalog import Catalog, Model
from orchestrator.config.settings import resolve_settings
from orchestrator.conversation import Conversation
from orchestrator.errors import InvalidRequest, PodiumError, WorkerDied, WorkerFailed
from orchestrator.events import Event
from orchestrator.pool.lifecycle.model_state import ModelCounts, WorkerStatus
from orchestrator.pool.pool import Pool
from orchestrator.pool.worker.client import Worker
from orchestrator.request import Prompt, Request
from orchestrator.service.in_flight import RequestInFlight, RequestsInFlight
from orchestrator.service.models.cards import ModelInfo, model_info
from orchestrator.service.models.downloads import Downloads, missing_files
from orchestrator.service.models.gallery import GalleryService, GallerySettings
from orchestrator.service.outbox import Emit, buffered_stream
from orchestrator.service.recovery import CrashRecovery, TurnOver
from orchestrator.service.sandbox import Sandbox
from orchestrator.service.tasks import GENERATE, ModelTask, require
from orchestrator.service.text.biases import with_biased_tokens
from orchestrator.service.text.cache_account.accountant import CacheAccountant
from orchestrator.service.text.cache_account.history import PromptHistory
from orchestrator.service.text.explanation import Explanation, explain
from orchestrator.service.text.generation import RequestRunner
from orchestrator.service.text.media_input.loader import MediaLoader
from orchestrator.service.text.media_input.modalities import leave_out_of_results, refusal, takes
from orchestrator.service.text.media_input.settings import MediaSettings
from orchestrator.service.text.plan import GenerationPlan
from orchestrator.service.text.profile import ModelProfile, build_profile
from orchestrator.service.text.rendering import Renderer
from orchestrator.service.text.truncation import PromptFitter

log = logging.getLogger("podium.service")

T = TypeVar("T")

RESCAN_SECONDS = 2


class Service:
    def __init__(
        self,
        catalog: Catalog,
        pool: Pool,
        preload: Sequence[str] = (),
        gallery: GallerySettings | None = None,
        media: MediaSettings | None = None,
    ) -> None:
        self.gallery = gallery and GalleryService(gallery, self._rescan)
        self.catalog = catalog
        self.in_flight = RequestsInFlight(pool.is_serving)
        self._pool = pool
        self._media = media or MediaSettings()
        self._sandbox = Sandbox()
        self._downloads = Downloads()
        self._history = PromptHistory()
        self._to_preload = list(preload)
        self._chores: list[asyncio.Task[None]] = []
        self._profiles: WeakKeyDictionary[Worker, tuple[Model, asyncio.Task[ModelProfile]]] = (
            WeakKeyDictionary()
        )

    @property
    def still_to_load(self) -> list[str]:
        """Of the models that were asked for at the start."""
        return list(self._to_preload)

    async def start(self) -> None:
        self._pool.start()
        await self._sandbox.warm()
        chores = (self._fetch_missing(), self._preload(), self._follow())
        self._chores = [asyncio.create_task(chore) for chore in chores]

    async def close(self) -> None:
        for chore in self._chores:
            chore.cancel()
        self._downloads.close()
        await asyncio.gather(self._pool.close(), self._sandbox.close())
        if self.gallery:
            await self.gallery.jobs.close()

    async def models(self) -> list[Model]:
        await self._rescan()
        return self.catalog.models()

    async def cards(self, name: str | None = None) -> list[ModelInfo]:
        """Of that model, or of all. It loads nothing, and waits for no load."""
        if name is None:
            listed = await self.models()
        else:
            model = await self.model(name)
            listed = [other for other in self.catalog.models() if other.name == name] or [model]
        served = [self._behind(model) for model in listed]
        return list(map(model_info, listed, served, await self._pool.known_facts(served)))

    @property
    def backends(self) -> list[BackendEntry]:
        return self._pool.backends

    async def model(self, name: str) -> Model:
        """As its files are now, so that an edit holds for the very next request."""
        try:
            if not self.catalog.is_stale(model := self.catalog.get(name)):
                return model
        except PodiumError:
            pass  # it may have been added or mended
        await self._rescan()
        return self.catalog.get(name)

    def answer(self, request: Request) -> AsyncGenerator[list[Event]]:
        """Any refusal comes before the first event. Closing the generator stops the work."""
        return buffered_stream(partial(self._answer, request))

    async def explain(self, request: Request) -> Explanation:
        async def attempt(worker: Worker) -> Explanation:
            plan = await self._plan(request, model, worker, loader)
            return await explain(plan, worker, self._history)

        loader = MediaLoader(self._media)
        admitted = self._admitted(request.model, "explain", context_size=request.context_size)
        async with admitted as (model, tracked):
            recovery, prompt = CrashRecovery(model.name), request.prompts[0]
            return await self._despite_crashes(model, tracked, recovery, attempt, prompt)

    async def use(
        self, name: str, ability: ModelTask, work: Callable[[Model, Worker], Awaitable[T]]
    ) -> T:
        """For all but text generation. If the worker dies, `work` runs again on another."""

        async def attempt(worker: Worker) -> T:
            require(ability, model.name, worker.facts)
            return await work(model, worker)

        async with self._admitted(name, ability.name) as (model, tracked):
            result = await self._despite_crashes(model, tracked, CrashRecovery(model.name), attempt)
        self._pool.note_answered(model)
        return result

    async def inspect(self, models: Sequence[Model]) -> list[pb.ModelFacts | PodiumError]:
        """Reads no weights."""
        return await self._pool.inspect(models)

    async def facts(self, models: Sequence[Model]) -> list[pb.ModelFacts | None]:
        """Likewise, but remembered. None for a model that cannot be inspected."""
        return await self._pool.full_facts([self._behind(model) for model in models])

    async def known_facts(self, models: Sequence[Model]) -> list[pb.ModelFacts | None]:
        """Without the vocabulary and the templates, and as far as they can be had at once."""
        return await self._pool.known_facts(models)

    async def load(self, name: str, context_size: int = 0) -> None:
        async def prepare(worker: Worker) -> None:
            if worker.can(pb.CAPABILITY_GENERATE):
                await self._profile(model, worker)

        async with self._admitted(name, "load", context_size=context_size) as (model, tracked):
            await self._despite_crashes(model, tracked, CrashRecovery(name), prepare)

    async def unload(self, name: str, *, force: bool = False) -> bool:
        """Its requests finish first, or with `force` are cancelled. False if it was not in use."""
        with suppress(PodiumError):  # one that was removed may still be loaded
            name = self.catalog.get(name).name
        num_cancelled = self.in_flight.cancel_all(name) if force else 0
        return await self._pool.unload(name, force=force) or bool(num_cancelled)

    def keep_alive(self, name: str, seconds: float) -> None:
        """For how long a loaded model may be idle, from now until it is unloaded."""
        self._pool.keep_alive(name, seconds)

    def seconds_to_unload(self) -> dict[str, float]:
        return self._pool.seconds_to_unload()

    async def raise_context(self, model: Model, context_size: int) -> None:
        await self._pool.raise_context(model, context_size)

    async def workers(self) -> list[WorkerStatus]:
        return await self._pool.statuses()

    def counts(self) -> list[ModelCounts]:
        return self._pool.counts()

    def _behind(self, listed: Model) -> Model:
        """An alias's target."""
        try:
            return self.catalog.get(listed.name)
        except PodiumError:
            return listed

    @asynccontextmanager
    async def _admitted(
        self, name: str, kind: str, num_choices: int = 1, context_size: int = 0
    ) -> AsyncIterator[tuple[Model, RequestInFlight]]:
        """A request from its arrival to its end, with the model's files at hand."""
        model = await self.model(name)
        with self.in_flight.track(model.name, kind) as tracked:
            elsewhere = self._pool.runs_elsewhere(model)
            if missing_files(model, runs_elsewhere=elsewhere):
                await self._downloads.fetch_for(model, runs_elsewhere=elsewhere)
                await self._rescan()
                model = self.catalog.get(name)
            with self._pool.admit(model, num_choices):
                if context_size:
                    await self.raise_context(model, context_size)
                yield model, tracked

    async def _answer(self, request: Request, emit: Emit) -> None:
        generation: RequestRunner | None = None
        files: object = None
        loader = MediaLoader(self._media)

        def on_tokens(worker: Worker, count: int) -> None:
            tracked.num_tokens += count
            if worker.can(pb.CAPABILITY_RESUME):
                quarantine = self._pool.quarantine(model)
                recovery.check_turn(quarantine.num_waiting, quarantine.num_suspects)

        async def attempt(worker: Worker) -> RequestRunner:
            nonlocal generation, files
            if generation and generation.has_started and files != worker.files:
                raise WorkerFailed(
                    f"The worker of {model.name!r} died, and its model file has been replaced, so "
                    "the reply cannot go on. Try again."
                )
            if generation is None or files != worker.files:
                plan = await self._plan(request, model, worker, loader)
                generation = RequestRunner(plan, emit, CacheAccountant(self._history, plan, worker))
                files = worker.files
            try:
                await generation.run_on(worker, partial(on_tokens, worker))
            finally:
                recovery.num_tokens = generation.num_tokens
            return generation

        num_choices = len(request.prompts) * request.choices_per_prompt
        admitted = self._admitted(request.model, GENERATE.name, num_choices, request.context_size)
        async with admitted as (model, tracked):
            recovery, prompt = CrashRecovery(model.name), request.prompts[0]
            finished = await self._despite_crashes(model, tracked, recovery, attempt, prompt)
        self._pool.note_answered(model)
        finished.end(recovery.notices)

    async def _despite_crashes(
        self,
        model: Model,
        tracked: RequestInFlight,
        recovery: CrashRecovery,
        attempt: Callable[[Worker], Awaitable[T]],
        prompt: Prompt = "",
    ) -> T:
        while True:
            was_sent = False
            try:
                async with self._pool.lease(model, alone=recovery.alone, prompt=prompt) as worker:
                    # Replicas may die together, and the news of the second may come late.
                    was_sent = not (recovery.crashes and await worker.why_unreachable())
                    tracked.worker = worker
                    return await attempt(worker)
            except WorkerDied as death:
                recovery.note(
                    death,
                    was_sent=was_sent,
                    had_company=not (tracked.worker and tracked.worker.num_requests_at_exit == 1),
                    may_isolate=self._pool.may_isolate(model),
                )
            except TurnOver:
                recovery.end_turn()
            finally:
                tracked.worker = None

    async def _plan(
        self, request: Request, model: Model, worker: Worker, loader: MediaLoader
    ) -> GenerationPlan:
        require(GENERATE, model.name, worker.facts)
        if request.top_logprobs is not None and not worker.can(pb.CAPABILITY_LOGPROBS):
            message = f"The backend of {model.name!r} gives no logprobs. Leave the field out."
            raise InvalidRequest(message, param="logprobs")
        request = await self._with_media(request, model, worker.facts, loader)
        is_chat = isinstance(request.prompts[0], Conversation)
        profile = await self._profile(model, worker, for_chat=is_chat)
        if request.replaces_stopwords:
            profile = profile.without_stopwords()
        renderer = Renderer(profile, self._sandbox)
        request = await with_biased_tokens(request, worker)
        settings = resolve_settings(model, request.settings, worker.facts.sampling_defaults)
        fitter = PromptFitter(request, renderer, worker, settings["max_tokens"].value)
        prompts = [await fitter.prepare(prompt) for prompt in request.prompts]
        return GenerationPlan(request, profile, settings, prompts)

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
                listed = self.catalog.models()
                known = await self._pool.known_facts([self._behind(other) for other in listed])
                raise refusal(media, model, zip(listed, known, strict=True), facts.projector_fault)
        prompts = (await loader.load(conversation), *others)
        return replace(request, prompts=prompts, notices=request.notices + notices)

    async def _profile(
        self, model: Model, worker: Worker, *, for_chat: bool = False
    ) -> ModelProfile:
        known = self._profiles.get(worker)
        if known is None or known[0] is not model or _has_failed(known[1], for_chat):
            building = asyncio.create_task(build_profile(model, worker.facts, self._sandbox))
            known = self._profiles[worker] = (model, building)
        return await asyncio.shield(known[1])

    async def _rescan(self) -> None:
        await asyncio.to_thread(self.catalog.refresh)
        self._pool.follow(self.catalog.get)

    async def _follow(self) -> None:
        while True:
            await asyncio.sleep(RESCAN_SECONDS)
            await self._rescan()

    async def _fetch_missing(self) -> None:
        for model in self.catalog.models():
            with suppress(PodiumError):  # it is in the log, and a request tries again
                if not self._pool.runs_elsewhere(model):
                    await self._downloads.fetch_for(model)

    async def _preload(self) -> None:
        while self._to_preload:
            try:
                await self.load(self._to_preload[0])
            except PodiumError as error:
                log.error("%s was not loaded at the start: %s", self._to_preload[0], error)
            del self._to_preload[0]


def _has_failed(building: asyncio.Task[ModelProfile], for_chat: bool) -> bool:
    """The cause may have passed, as a moment of swapping does. Only a chat needs the template."""
    if not building.done():
        return False
    if building.cancelled() or building.exception():
        return True
    return for_chat and building.result().probe_failed
