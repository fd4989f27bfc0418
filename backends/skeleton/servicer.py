"""Answers the contract's calls from a `Backend`, and turns its exceptions into statuses."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Any, NoReturn

import grpc
import psutil

from backends.protocol import worker_pb2 as pb
from backends.protocol.channel import ERROR_DETAILS
from backends.protocol.worker_pb2_grpc import WorkerServicer
from backends.skeleton.backend import Backend, LoadedModel
from backends.skeleton.errors import CannotLoad, FatalError, NotLoaded, Unsupported, WorkerError
from backends.skeleton.fetching.controller import FileSource
from backends.skeleton.fetching.fetcher import fetch_files
from backends.skeleton.jobs import Jobs

log = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]

# gRPC refuses a status of over 8 kB, and spells a byte outside ASCII with three characters.
MAX_DETAILS_BYTES = 2000


@asynccontextmanager
async def _failures_as_status(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except WorkerError as error:
        context.set_trailing_metadata([(ERROR_DETAILS, error.details.SerializeToString())])
        await _abort(context, error.status, str(error))
    except FatalError as error:
        log.error("%s", error)
        os._exit(1)
    except Exception as error:
        log.exception("The backend failed")
        await _abort(context, grpc.StatusCode.INTERNAL, f"{type(error).__name__}: {error}")


async def _abort(context: Context, status: grpc.StatusCode, details: str) -> NoReturn:
    shortened = details.encode(errors="replace")[:MAX_DETAILS_BYTES].decode(errors="ignore")
    await context.abort(status, shortened)


class Servicer(WorkerServicer):
    def __init__(
        self,
        backend: Backend,
        name: str,
        on_release: Callable[[], None],
        models_folder: Path | None = None,
    ) -> None:
        """Without a `models_folder` it fetches nothing."""
        self._models_folder = models_folder
        self._backend = backend
        self._name = name
        self._on_release = on_release
        self._is_held = False
        self._loaded: LoadedModel | None = None
        self._loading = asyncio.Lock()
        self._load_progress = 0
        self._jobs = Jobs()
        # Large pictures take a while to decode, and must leave the usual threads to text.
        self._media_threads = ThreadPoolExecutor(thread_name_prefix="media")

    @property
    def _model(self) -> LoadedModel:
        if self._loaded is None:
            raise NotLoaded("No model is loaded. Call Load first.")
        return self._loaded

    def _advance_load(self) -> None:
        self._load_progress += 1

    async def Inspect(self, request: pb.LoadRequest, context: Context) -> pb.ModelFacts:
        async with _failures_as_status(context):
            return await asyncio.to_thread(self._backend.inspect, request)

    async def Load(self, request: pb.LoadRequest, context: Context) -> pb.ModelFacts:
        async with _failures_as_status(context), self._loading:
            if self._loaded is not None:
                raise CannotLoad("This worker already holds a model. Start another worker.")
            self._loaded = await asyncio.to_thread(self._backend.load, request, self._advance_load)
            return self._loaded.facts

    async def Status(self, request: pb.StatusRequest, context: Context) -> pb.StatusReply:
        status = self._loaded.status() if self._loaded else pb.StatusReply()
        status.progress += self._load_progress
        self._jobs.report(status)
        status.resident_bytes = psutil.Process().memory_info().rss
        status.cpu_seconds = time.process_time()
        return status

    async def Hold(self, request: pb.HoldRequest, context: Context) -> AsyncIterator[pb.Held]:
        if self._is_held:
            await _abort(context, grpc.StatusCode.RESOURCE_EXHAUSTED, "This worker is held.")
        self._is_held = True
        context.add_done_callback(lambda _: self._on_release())  # type: ignore[arg-type]
        yield pb.Held(backend=self._name, pid=os.getpid())
        await asyncio.Event().wait()

    async def Fetch(self, _: AsyncIterator[pb.FileSupply], context: Context) -> None:  # type: ignore[override]
        async with _failures_as_status(context):
            if self._models_folder is None:
                raise Unsupported("This worker reads the controller's own files.")
            await asyncio.to_thread(fetch_files, self._models_folder, FileSource(context))

    async def Grow(
        self, grants: AsyncIterator[pb.Grant], context: Context
    ) -> AsyncIterator[pb.Growth]:
        async with (
            _failures_as_status(context),
            aclosing(self._model.growth_requests(grants)) as requests,
        ):
            async for request in requests:
                yield request

    async def Tokenize(self, request: pb.TokenizeRequest, context: Context) -> pb.TokenIds:
        async with _failures_as_status(context):
            threads = self._media_threads if request.media else None
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(threads, self._model.tokenize, request)

    async def Detokenize(self, request: pb.TokenIds, context: Context) -> pb.Pieces:
        async with _failures_as_status(context):
            return await asyncio.to_thread(self._model.detokenize, request)

    async def Generate(
        self, request: pb.GenerateRequest, context: Context
    ) -> AsyncIterator[pb.GenerateReply]:
        async with (
            _failures_as_status(context),
            aclosing(self._model.generate(request)) as replies,
        ):
            async for reply in replies:
                yield reply

    async def ProbeCache(self, request: pb.TokenIds, context: Context) -> pb.PromptReading:
        async with _failures_as_status(context):
            return await self._model.probe_cache(request)

    async def FlushCache(self, request: pb.FlushRequest, context: Context) -> pb.Flushed:
        async with _failures_as_status(context):
            await self._model.flush_cache()
            return pb.Flushed()

    async def Embed(self, request: pb.EmbedRequest, context: Context) -> pb.EmbedReply:
        async with _failures_as_status(context):
            return await self._jobs.run(self._model.embed, request)

    async def Rerank(self, request: pb.RerankRequest, context: Context) -> pb.RerankReply:
        async with _failures_as_status(context):
            return await self._jobs.run(self._model.rerank, request)

    async def Transcribe(self, request: pb.TranscribeRequest, context: Context) -> pb.Transcript:
        async with _failures_as_status(context):
            return await self._jobs.run(self._model.transcribe, request)

    async def Draw(self, request: pb.DrawRequest, context: Context) -> pb.DrawReply:
        async with _failures_as_status(context):
            return await self._jobs.run(self._model.draw, request)

    async def Speak(self, request: pb.SpeakRequest, context: Context) -> AsyncIterator[pb.Audio]:
        async with (
            _failures_as_status(context),
            aclosing(self._jobs.stream(self._model.speak, request)) as parts,
        ):
            async for part in parts:
                yield part
