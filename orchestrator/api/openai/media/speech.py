"""The body of a request to speak, and its reply."""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Literal

from pydantic import Field
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from backends.protocol import worker_pb2 as pb
from orchestrator.api.http.bodies import RequestFields
from orchestrator.api.http.errors import error_response
from orchestrator.api.http.request_record import note_failure, note_model
from orchestrator.api.http.responses import CancellableResponse, DeferredResponse
from orchestrator.api.openai.media.common import MediaBody, warning_headers
from orchestrator.errors import PodiumError
from orchestrator.service.media.speech import AudioChunk, speak, speak_whole
from orchestrator.service.service import Service

log = logging.getLogger("podium.api")

MAX_CHARS = 4096  # OpenAI's limit
MEDIA_TYPES = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
}
STATE_LENGTH = ("wav", "flac")  # in a header that readers trust, so it waits for the last sentence

AudioFormat = Literal["mp3", "opus", "aac", "flac", "wav", "pcm"]
Name = Annotated[str, Field(max_length=200)]


class NamedVoice(RequestFields):
    id: Name


class SpeechBody(MediaBody):
    model: str
    input: Annotated[str, Field(min_length=1, max_length=MAX_CHARS)]
    voice: Name | NamedVoice = ""
    language: Name = ""
    speed: Annotated[float, Field(ge=0.25, le=4)] = 1
    response_format: AudioFormat = "mp3"
    stream: bool | None = None
    stream_format: Literal["audio"] = "audio"

    @property
    def streams(self) -> bool:
        return self.response_format not in STATE_LENGTH if self.stream is None else self.stream

    def to_request(self) -> pb.SpeakRequest:
        return pb.SpeakRequest(
            text=self.input,
            voice=self.voice if isinstance(self.voice, str) else self.voice.id,
            language=self.language,
            speed=self.speed,
            format=self.response_format,
        )


class TtsBody(SpeechBody):
    response_format: AudioFormat = "wav"


def speech_response(service: Service, body: SpeechBody) -> Response:
    note_model(body.model)
    request, media_type = body.to_request(), MEDIA_TYPES[body.response_format]

    async def whole() -> Response:
        sound = await speak_whole(service, body.model, request, body.notices)
        return Response(sound.data, headers=warning_headers(sound.notices), media_type=media_type)

    if not body.streams:
        return DeferredResponse(whole)
    return _SoundStream(speak(service, body.model, request, body.notices), media_type)


class _SoundStream(CancellableResponse):
    """It opens with the first sound. Until then, an error is an HTTP status."""

    def __init__(self, sounds: AsyncGenerator[list[AudioChunk]], media_type: str) -> None:
        super().__init__()
        self._sounds = sounds
        # nginx would otherwise hold the sound back.
        self._fixed_headers = {"content-type": media_type, "x-accel-buffering": "no"}

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._sounds):
            try:
                ready = await anext(self._sounds)
            except Exception as error:
                note_failure(error)
                await error_response(error, scope)(scope, receive, send)
            else:
                await self._send_all(send, ready)

    async def _send_all(self, send: Send, ready: list[AudioChunk]) -> None:
        headers = Headers(self._fixed_headers | warning_headers(ready[0].notices))
        await send({"type": "http.response.start", "status": 200, "headers": headers.raw})
        try:
            while ready:
                data = b"".join(sound.data for sound in ready)
                await send({"type": "http.response.body", "body": data, "more_body": True})
                ready = await anext(self._sounds, [])
        except PodiumError as error:
            note_failure(error)
            log.error("%s", error)  # Audio has no place for it. With no last chunk, clients fail.
        else:
            await send({"type": "http.response.body"})
