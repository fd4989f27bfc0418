"""The controller's end of the worker contract. No gRPC error gets past this module."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message
from grpc_health.v1 import health_pb2, health_pb2_grpc

from backends.protocol import worker_pb2 as pb
from backends.protocol.channel import ERROR_DETAILS
from backends.protocol.worker_pb2_grpc import WorkerStub
from orchestrator.caller import current_caller
from orchestrator.errors import (
    ContextOverflow,
    InvalidRequest,
    NoCapacity,
    PodiumError,
    WorkerFailed,
)
from orchestrator.pool.worker.endpoint import Endpoint
from orchestrator.pool.worker.process import Process

START_SECONDS = 60
CONNECT_SECONDS = 10
OUT_OF_MEMORY_RETRY_SECONDS = 10  # before a request that found no memory is worth sending again
FLUSH_SECONDS = 8  # within the ten that Docker gives a container to stop
EXIT_SECONDS = 2  # how long after its socket closes a worker's exit status may take to arrive

CLIENT_ERROR_CODES = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.UNIMPLEMENTED)

Work = TypeVar(
    "Work",
    pb.GenerateRequest,
    pb.EmbedRequest,
    pb.RerankRequest,
    pb.TranscribeRequest,
    pb.SpeakRequest,
    pb.DrawRequest,
)


class Worker:
    def __init__(self, backend: str, process: Process, endpoint: Endpoint) -> None:
        self.backend = backend
        self.process = process
        self.facts = pb.ModelFacts()
        self.files: object = None  # differs between workers that loaded different model files
        self.num_requests_at_exit = 0
        self.num_generated = 0
        self._channel = endpoint.open()
        self._stub = endpoint.signing(WorkerStub(self._channel))
        self._health: Any = endpoint.signing(health_pb2_grpc.HealthStub(self._channel))
        if process.node:
            self._closing = asyncio.create_task(self._close_channel_on_exit())

    @property
    def is_loaded(self) -> bool:
        return bool(self.facts.capabilities)

    def can(self, capability: pb.Capability.ValueType) -> bool:
        return capability in self.facts.capabilities

    async def why_unreachable(self) -> str:
        """For a worker that is known to listen already. Empty if it answers."""
        async with self._translating_errors():
            try:
                await self._health.Check(health_pb2.HealthCheckRequest(), timeout=CONNECT_SECONDS)
            except grpc.aio.AioRpcError as error:
                return error.details() or error.code().name
        return ""

    async def inspect(self, request: pb.LoadRequest) -> pb.ModelFacts:
        async with self._translating_errors():
            await self._until_serving()
            return await self._stub.Inspect(request)

    async def glance(self, request: pb.LoadRequest) -> pb.ModelFacts:
        quick = pb.LoadRequest(memory_only=True)
        quick.MergeFrom(request)
        return await self.inspect(quick)

    async def status(self, seconds: float) -> pb.StatusReply:
        async with self._translating_errors():
            try:
                return await self._stub.Status(pb.StatusRequest(), timeout=seconds)
            except grpc.aio.AioRpcError as error:
                raise WorkerFailed(f"The worker gave no status: {error.code().name}.") from error

    async def load(self, request: pb.LoadRequest) -> None:
        async with self._translating_errors():
            await self._until_serving()
            self.facts = await self._stub.Load(request)

    async def answer_growth(self, decide: Callable[[pb.Growth], Awaitable[pb.Grant]]) -> None:
        async with self._translating_errors():
            call: Any = self._stub.Grow()
            try:
                while isinstance(growth := await call.read(), pb.Growth):
                    grant = await decide(growth)
                    with suppress(asyncio.InvalidStateError):  # it has died, as the read will say
                        await call.write(grant)
            finally:
                call.cancel()

    async def answer_file_demands(
        self, answer: Callable[[pb.FileDemand], Awaitable[pb.FileSupply | None]]
    ) -> pb.Fetched:
        """Until the worker has what it can get. One that lacks the call gets nothing."""
        async with self._translating_errors():
            call: Any = self._stub.Fetch()
            try:
                while isinstance(demand := await call.read(), pb.FileDemand):
                    if demand.HasField("fetched"):
                        return demand.fetched
                    if supply := await answer(demand):
                        await self._write(call, supply)
            except grpc.aio.AioRpcError as error:
                if error.code() != grpc.StatusCode.UNIMPLEMENTED:
                    raise
            finally:
                call.cancel()
        return pb.Fetched()

    async def tokenize(self, request: pb.TokenizeRequest) -> list[int]:
        return list((await self.tokenize_with_spans(request)).ids)

    async def tokenize_with_spans(self, request: pb.TokenizeRequest) -> pb.TokenIds:
        async with self._translating_errors():
            return await self._stub.Tokenize(request)

    async def detokenize(self, ids: Sequence[int]) -> list[bytes]:
        async with self._translating_errors():
            return list((await self._stub.Detokenize(pb.TokenIds(ids=ids))).pieces)

    async def probe_cache(self, ids: Sequence[int]) -> pb.PromptReading:
        async with self._translating_errors():
            return await self._stub.ProbeCache(pb.TokenIds(ids=ids))

    async def flush_cache(self) -> None:
        async with self._translating_errors():
            await self._stub.FlushCache(pb.FlushRequest(), timeout=FLUSH_SECONDS)

    def generate(self, request: pb.GenerateRequest) -> AsyncGenerator[pb.GenerateReply]:
        return self._stream(lambda: self._stub.Generate(_with_caller(request)))

    def speak(self, request: pb.SpeakRequest) -> AsyncGenerator[pb.Audio]:
        return self._stream(lambda: self._stub.Speak(_with_caller(request)))

    async def embed(self, request: pb.EmbedRequest) -> pb.EmbedReply:
        async with self._translating_errors():
            return await self._stub.Embed(_with_caller(request))

    async def rerank(self, request: pb.RerankRequest) -> pb.RerankReply:
        async with self._translating_errors():
            return await self._stub.Rerank(_with_caller(request))

    async def transcribe(self, request: pb.TranscribeRequest) -> pb.Transcript:
        async with self._translating_errors():
            return await self._stub.Transcribe(_with_caller(request))

    async def draw(self, request: pb.DrawRequest) -> pb.DrawReply:
        async with self._translating_errors():
            return await self._stub.Draw(_with_caller(request))

    async def stop(self, why: str = "") -> None:
        await self.process.stop(why)

    async def _stream(self, start: Callable[[], Any]) -> AsyncGenerator[Any]:
        """Closing the generator cancels the work."""
        async with self._translating_errors():
            call = start()
            try:
                while isinstance(reply := await call.read(), Message):
                    if isinstance(reply, pb.GenerateReply):
                        self.num_generated += len(reply.tokens.tokens)
                    yield reply
            finally:
                call.cancel()

    async def _write(self, call: Any, message: Message) -> None:
        try:
            await call.write(message)
        except asyncio.InvalidStateError:
            pass  # the call has ended, and the next read says how
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.INTERNAL:  # gRPC's word for any write that fails
                await asyncio.wait([self.process.ended], timeout=EXIT_SECONDS)
            raise

    async def _until_serving(self) -> None:
        request = health_pb2.HealthCheckRequest()
        check = asyncio.ensure_future(
            self._health.Check(request, wait_for_ready=True, timeout=START_SECONDS)
        )
        try:
            await asyncio.wait([check, self.process.ended], return_when=asyncio.FIRST_COMPLETED)
            if self.process.ended.done():
                raise self.process.ended.result().as_error()
            await check
        finally:
            check.cancel()

    async def _close_channel_on_exit(self) -> None:
        """A machine that is gone closes no connection, so its calls would wait for ever."""
        await asyncio.wait([self.process.ended])
        await self._channel.close()

    @asynccontextmanager
    async def _translating_errors(self) -> AsyncIterator[None]:
        try:
            yield
        except grpc.aio.AioRpcError as error:
            raise await self._translate(error) from error
        except (asyncio.CancelledError, grpc.aio.UsageError):  # how calls end on a closed channel
            task = asyncio.current_task()
            if not (self.process.node and self.process.ended.done()) or (
                task and task.cancelling()
            ):
                raise
            raise self.process.ended.result().as_error() from None

    async def _translate(self, error: grpc.aio.AioRpcError) -> PodiumError:
        details = error.details() or error.code().name
        particulars = _error_details(error)
        keys = particulars.config_keys
        if size := particulars.context_overflow.context_size:
            count = particulars.context_overflow.input_tokens
            return ContextOverflow(
                details,
                keys=keys,
                prompt_tokens=count or size + 1,
                context_size=size,
                exact=count > 0,
            )
        if error.code() in CLIENT_ERROR_CODES:
            return InvalidRequest(details, param=particulars.media_part or None, keys=keys)
        if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
            return NoCapacity(details, retry_after=OUT_OF_MEMORY_RETRY_SECONDS, keys=keys)
        if error.code() == grpc.StatusCode.UNAVAILABLE:
            await asyncio.wait([self.process.ended], timeout=EXIT_SECONDS)
            await self.stop(f"The connection to the worker broke: {details}.")
        if self.process.ended.done():
            return self.process.ended.result().as_error()
        node = self.process.node
        return WorkerFailed(f"On {node}: {details}" if node else details, keys=keys)


def _with_caller(request: Work) -> Work:
    caller = current_caller()
    request.caller.CopyFrom(
        pb.Caller(request_id=caller.request_id, key_name=caller.key_name, serial=caller.serial)
    )
    return request


def _error_details(error: grpc.aio.AioRpcError) -> pb.ErrorDetails:
    """An older worker sends none."""
    details = (error.trailing_metadata() or grpc.aio.Metadata()).get(ERROR_DETAILS)
    return pb.ErrorDetails.FromString(details if isinstance(details, bytes) else b"")
