"""Text to speech."""

import struct
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass

from backends.protocol import worker_pb2 as pb
from orchestrator.config.catalog import Model
from orchestrator.errors import InvalidRequest, WorkerDied, WorkerFailed
from orchestrator.notice import Notice, NoticeCode
from orchestrator.pool.worker.client import Worker
from orchestrator.service.media.notices import with_model_notices
from orchestrator.service.outbox import buffered_stream
from orchestrator.service.service import Service
from orchestrator.service.tasks import SPEAK

OPENAI_VOICES = "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse"


@dataclass(frozen=True)
class AudioChunk:
    """A file, or its next part. Only the first has notices."""

    data: bytes
    notices: list[Notice]


def speak(
    service: Service, name: str, asked: pb.SpeakRequest, notices: list[Notice]
) -> AsyncGenerator[list[AudioChunk]]:
    """Any refusal comes before the first sound. Closing the generator stops the work."""

    async def produce(emit: Callable[[Iterable[AudioChunk]], None]) -> None:
        async def work(model: Model, worker: Worker) -> None:
            first, rest = await _start(model, worker, asked, notices)
            async with aclosing(rest):
                emit([first])
                try:
                    async for part in rest:
                        emit([AudioChunk(part.data, [])])
                except WorkerDied as death:
                    # Another worker would start a second file in the middle of this one.
                    message = f"The speech of {model.name!r} broke off. {death}"
                    raise WorkerFailed(message) from death

        await service.use(name, SPEAK, work)

    return buffered_stream(produce)


async def speak_whole(
    service: Service, name: str, asked: pb.SpeakRequest, notices: list[Notice]
) -> AudioChunk:
    async def work(model: Model, worker: Worker) -> AudioChunk:
        first, rest = await _start(model, worker, asked, notices)
        async with aclosing(rest):
            file = first.data + b"".join([part.data async for part in rest])
        return AudioChunk(_with_length(file), first.notices)

    return await service.use(name, SPEAK, work)


async def _start(
    model: Model, worker: Worker, asked: pb.SpeakRequest, notices: list[Notice]
) -> tuple[AudioChunk, AsyncGenerator[pb.Audio]]:
    async def in_voice(voice: str) -> tuple[pb.Audio, AsyncGenerator[pb.Audio]]:
        request = pb.SpeakRequest()
        request.CopyFrom(asked)
        request.voice = voice
        parts = worker.speak(request)
        return await anext(parts, pb.Audio()), parts

    default = model.config.tts.voice or ""
    own_names = ("", "default", model.name, model.config.parameters.model)
    voice = default if asked.voice in own_names else asked.voice
    try:
        first, rest = await in_voice(voice)
    except InvalidRequest:
        # Only the worker knows its voices, and some engines do have these.
        if voice == default or voice not in OPENAI_VOICES.split():
            raise
        first, rest = await in_voice(default)
        message = f"{model.name!r} has no voice {voice!r}, and spoke in its default voice."
        notices = [*notices, Notice(NoticeCode.VOICE_REPLACED, message)]
    return AudioChunk(first.data, with_model_notices(model, worker, notices)), rest


def _with_length(file: bytes) -> bytes:
    """A worker writes a WAV file's header before it knows the length."""
    if (file[:4], file[36:44]) != (b"RIFF", b"data\xff\xff\xff\xff"):
        return file
    header = struct.pack("<4sI32sI", b"RIFF", len(file) - 8, file[8:40], len(file) - 44)
    return header + file[44:]
