"""The functions that routes call."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from backends.protocol import worker_pb2 as pb
from backends.registry import BackendEntry
from orchestrator.config.catalog import Catalog, Model
from orchestrator.errors import PodiumError, WorkerDied, WorkerFailed
from orchestrator.events import Event
from orchestrator.pool.lifecycle.model_state import ModelCounts, WorkerStatus
from orchestrator.pool.pool import Pool
from orchestrator.pool.worker.client import Worker
from orchestrator.pool.worker.remote import DownloadNeeded
from orchestrator.request import Prompt, Request
from orchestrator.service.in_flight import RequestInFlight, RequestsInFlight
from orchestrator.service.models.cards import ModelInfo, model_info
from orchestrator.service.models.downloads import Downloads, missing_files
from orchestrator.service.models.gallery import GalleryService, GallerySettings
from orchestrator.service.models.library import ModelLibrary, refuse_stored
from orchestrator.service.outbox import Emit, buffered_stream
from orchestrator.service.recovery import CrashRecovery, TurnOver
from orchestrator.service.sandbox import Sandbox
from orchestrator.service.tasks import GENERATE, ModelTask, require
from orchestrator.service.text.cache_account.accountant import CacheAccountant
from orchestrator.service.text.cache_account.history import PromptHistory
from orchestrator.service.text.explanation import Explanation
from orchestrator.service.text.generation import RequestRunner
from orchestrator.service.text.media_input.loader import MediaLoader
from orchestrator.service.text.media_input.settings import MediaSettings
from orchestrator.service.text.planner import KnownModels, RequestPlanner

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
        keep_stored = partial(refuse_stored, catalog=catalog)
        self.gallery = gallery and GalleryService(
            gallery, self._rescan, catalog.folder, keep_stored
        )
        self.library = None
        if gallery and self.gallery:
            self.library = ModelLibrary(catalog, gallery, self.gallery.jobs, self._rescan)
        self.catalog = catalog
        self.in_flight = RequestsInFlight(pool.is_serving)
        self._pool = pool
        self._media = media or MediaSettings()
        self._sandbox = Sandbox()
        self._planner = RequestPlanner(self._sandbox, self._known_models)
        self._downloads = Downloads(catalog.stores)
        self._history = PromptHistory()
        self._to_preload = list(preload)
        self._chores: list[asyncio.Task[None]] = []

    @property
    def still_to_load(self) -> list[str]:
        """Of the models that were asked for at the start."""
        return list(self._to_preload)

    async def start(self) -> None:
        self._pool.start()
        await self._sandbox.warm()
        chores = (self._fetch_missing(), self._preload(), self._follow())
        self._chores = [asyncio.create_task(chore) for chore in chores]

    def stop_downloads(self) -> None:
        """The first step of stopping: they can be resumed, so nothing need wait for them."""
        self._downloads.close()
        if self.gallery:
            self.gallery.stop()

    async def close(self) -> None:
        for chore in self._chores:
            chore.cancel()
        self.stop_downloads()
        await asyncio.gather(self._pool.close(), self._sandbox.close())
        if self.gallery:
            await self.gallery.jobs.close()
        if self.library:
            await self.library.close()

    async def models(self) -> list[Model]:
        await self._rescan()
        return self.catalog.models()

    async def cards(self, name: str | None = None) -> list[ModelInfo]:
        """Of that model, or of all. It loads nothing, and waits for no load."""
        if name is None:
            listed = await self.models()
        else:
            model = await self.model(name)
            name = self.catalog.spelled(name)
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
            plan = await self._planner.plan(request, model, worker, loader)
            return await self._planner.explain(plan, worker, self._history, self._pool.defaults)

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

    async def with_files(self, model: Model, name: str) -> Model:
        """What `name` stands for once the files that `model` lacks are downloaded or imported."""
        elsewhere = self._pool.runs_elsewhere(model)
        for _ in range(2):  # what was downloaded may be a folder to import
            if missing_files(model, runs_elsewhere=elsewhere):
                await self._downloads.fetch_for(model, runs_elsewhere=elsewhere)
                await self._rescan()
                model = self.catalog.get(name)
        return model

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
                await self._planner.profile(model, worker)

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
            model = await self.with_files(model, name)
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
                plan = await self._planner.plan(request, model, worker, loader)
                generation = RequestRunner(plan, emit, CacheAccountant(self._history, plan, worker))
                if request.explains:
                    explained = await self._planner.explain(plan, worker, None, self._pool.defaults)
                    generation.explanation = replace(explained, seed=str(generation.seed))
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
            except DownloadNeeded:
                await self._downloads.fetch_for(model)
                self._pool.follow_model(await self.model(model.name))  # its files are new
            except TurnOver:
                recovery.end_turn()
            finally:
                tracked.worker = None

    async def _known_models(self) -> KnownModels:
        listed = self.catalog.models()
        facts = await self._pool.known_facts([self._behind(model) for model in listed])
        return zip(listed, facts, strict=True)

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
