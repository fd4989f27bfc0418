"""OpenAI's routes for speech, and LocalAI's /tts."""

from typing import Any

from fastapi import APIRouter, Request, Response

from orchestrator.api.http.bodies import read_json, validated
from orchestrator.api.http.openapi import described
from orchestrator.api.http.request_record import note_model
from orchestrator.api.http.responses import DeferredResponse
from orchestrator.api.openai.media.speech import MEDIA_TYPES, SpeechBody, TtsBody, speech_response
from orchestrator.api.openai.media.transcripts import (
    Transcript,
    TranscriptionBody,
    transcript_response,
)
from orchestrator.api.openai.media.uploads import FORM, read_form
from orchestrator.service.media.transcription import transcribe
from orchestrator.service.service import Service

Replies = dict[int | str, dict[str, Any]]
AS_AUDIO: Replies = {200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}}
AS_TEXT: Replies = {200: {"content": {"text/plain": {}, "text/vtt": {}}}}


def audio_routes(service: Service) -> APIRouter:
    router = APIRouter()

    async def write_down(body: TranscriptionBody) -> Response:
        note_model(body.model)
        result = await transcribe(service, body.model, body.to_request(), body.notices)
        return transcript_response(body, result)

    @router.post("/v1/audio/transcriptions", responses=AS_TEXT)
    @described(takes=TranscriptionBody, gives=Transcript, media_type=FORM)
    async def transcriptions(request: Request) -> Response:
        body = validated(TranscriptionBody, await read_form(request, "file"))
        return DeferredResponse(lambda: write_down(body))

    @router.post("/v1/audio/translations", responses=AS_TEXT)
    @described(takes=TranscriptionBody, gives=Transcript, media_type=FORM)
    async def translations(request: Request) -> Response:
        body = validated(TranscriptionBody, await read_form(request, "file") | {"translate": True})
        return DeferredResponse(lambda: write_down(body))

    @router.post("/v1/audio/speech", response_class=Response, responses=AS_AUDIO)
    @described(takes=SpeechBody)
    async def speech(request: Request) -> Response:
        return speech_response(service, validated(SpeechBody, await read_json(request)))

    @router.post("/tts", response_class=Response, responses=AS_AUDIO)
    @described(takes=TtsBody)
    async def tts(request: Request) -> Response:
        return speech_response(service, validated(TtsBody, await read_json(request)))

    return router
