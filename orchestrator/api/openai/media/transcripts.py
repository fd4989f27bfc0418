"""The body of a request to transcribe, and the five forms of its reply."""

import html
import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator
from starlette.responses import Response

from backends.protocol import worker_pb2 as pb
from orchestrator.api.http.openapi import ResponseSchema
from orchestrator.api.openai.media.common import MediaBody, warning_headers
from orchestrator.notice import Notice, NoticeCode
from orchestrator.service.media.transcription import Transcription

MAX_PROMPT_CHARS = 4096


def _listed(given: Any) -> Any:
    return given.split(",") if isinstance(given, str) else given


class TranscriptionBody(MediaBody):
    file: bytes
    model: str
    language: Annotated[str, Field(max_length=40)] = ""
    prompt: Annotated[str, Field(max_length=MAX_PROMPT_CHARS)] = ""
    temperature: Annotated[float, Field(ge=0, le=1)] = 0
    response_format: Literal["json", "verbose_json", "text", "srt", "vtt"] = "json"
    timestamp_granularities: Annotated[
        list[Literal["segment", "word"]], BeforeValidator(_listed)
    ] = []
    translate: bool | None = None
    stream: bool = False

    @field_validator("stream")
    @classmethod
    def _never_streamed(cls, stream: bool) -> bool:
        if stream:
            raise ValueError("A transcript comes whole, so it should be false")
        return stream

    @property
    def word_times(self) -> bool:
        return "word" in self.timestamp_granularities and self.response_format == "verbose_json"

    @property
    def notices(self) -> list[Notice]:
        if not self.timestamp_granularities or self.response_format == "verbose_json":
            return super().notices
        message = "timestamp_granularities was ignored: it needs the response_format verbose_json."
        return [*super().notices, Notice(NoticeCode.FIELD_IGNORED, message)]

    def to_request(self) -> pb.TranscribeRequest:
        return pb.TranscribeRequest(
            audio=self.file,
            language=self.language,
            translate=self.translate,
            prompt=self.prompt,
            temperature=self.temperature,
            word_times=self.word_times,
        )


class AudioUsage(ResponseSchema):
    type: Literal["duration"] = "duration"
    seconds: int


class TimedSegment(ResponseSchema):
    id: int
    start: float
    end: float
    text: str


class TimedWord(ResponseSchema):
    word: str
    start: float
    end: float


class Transcript(ResponseSchema):
    """The fields that may be absent come with `verbose_json`."""

    text: str
    usage: AudioUsage
    warnings: list[Notice]
    task: Literal["transcribe", "translate"] | None = None
    language: str | None = None
    duration: float | None = None
    segments: list[TimedSegment] | None = None
    words: list[TimedWord] | None = None


def transcript_response(body: TranscriptionBody, result: Transcription) -> Response:
    segments = result.transcript.segments
    match body.response_format:
        case "text":
            content, media_type = f"{result.text}\n", "text/plain"
        case "srt":
            content, media_type = "".join(_srt(segments)), "text/plain"
        case "vtt":
            content, media_type = "".join(_vtt(segments)), "text/vtt"
        case _:
            content = _as_json(body, result).model_dump_json(exclude_none=True)
            media_type = "application/json"
    return Response(content, headers=warning_headers(result.notices), media_type=media_type)


def _as_json(body: TranscriptionBody, result: Transcription) -> Transcript:
    heard = result.transcript
    usage = AudioUsage(seconds=math.ceil(heard.seconds))
    reply = Transcript(text=result.text, usage=usage, warnings=result.notices)
    if body.response_format == "verbose_json":
        reply.task = "translate" if result.translated else "transcribe"
        reply.language, reply.duration = heard.language, round(heard.seconds, 3)
        reply.segments = [
            TimedSegment(id=index, text=segment.text, **_times(segment))
            for index, segment in enumerate(heard.segments)
        ]
    if body.word_times:
        reply.words = [TimedWord(word=word.text, **_times(word)) for word in heard.words]
    return reply


def _times(timed: pb.TimedText) -> dict[str, float]:
    return {"start": round(timed.start_seconds, 3), "end": round(timed.end_seconds, 3)}


def _srt(segments: Sequence[pb.TimedText]) -> Iterator[str]:
    for number, segment in enumerate(segments, start=1):
        yield f"{number}\n{_span(segment).replace('.', ',')}\n{_one_line(segment.text)}\n\n"


def _vtt(segments: Sequence[pb.TimedText]) -> Iterator[str]:
    yield "WEBVTT\n\n"
    for segment in segments:
        yield f"{_span(segment)}\n{html.escape(_one_line(segment.text), quote=False)}\n\n"


def _one_line(text: str) -> str:
    """An empty line would end the cue."""
    return " ".join(text.split())


def _span(segment: pb.TimedText) -> str:
    return f"{_clock(segment.start_seconds)} --> {_clock(segment.end_seconds)}"


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
