"""The parts of a message's content, as OpenAI's routes have them: text, pictures and sounds."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal

from orchestrator.api.common.ignored import IgnoredFields
from orchestrator.api.http.bodies import RequestFields
from orchestrator.conversation import Media, Message
from orchestrator.conversation import join_parts as join_parts
from orchestrator.errors import InvalidRequest

Detail = Literal["auto", "low", "high", "original"]


class MediaUrl(RequestFields):
    url: str = ""
    detail: Detail = "auto"


class InputAudio(RequestFields):
    data: str = ""
    format: str = ""  # the worker goes by the bytes


class ContentPart(RequestFields):
    """Its type says which of the other fields count."""

    type: str
    text: str = ""
    refusal: str = ""
    image_url: str | MediaUrl = ""
    detail: Detail = "auto"
    input_audio: InputAudio | None = None
    audio_url: str | MediaUrl = ""  # vLLM's and LocalAI's

    def to_media(self, param: str) -> Media | None:
        match self.type:
            case "image_url" | "input_image":
                image = _as_object(self.image_url)
                is_low = "low" in (self.detail, image.detail)
                return Media("image", image.url, param, is_low, self.type)
            case "input_audio" | "audio_url":
                inline = self.input_audio
                source = inline.data if inline else _as_object(self.audio_url).url
                return Media("audio", source, param, part_type=self.type)
        return None


def _as_object(given: str | MediaUrl) -> MediaUrl:
    return MediaUrl(url=given) if isinstance(given, str) else given


def content_parts(
    content: str | list[ContentPart],
    text_types: tuple[str, ...],
    param: str,
    omissions: IgnoredFields | None = None,
) -> Iterator[str | Media]:
    """With `omissions`, as for a tool's result, a part of another type is left out, not refused."""
    if isinstance(content, str):
        yield content
        return
    for index, part in enumerate(content):
        if part.type in text_types:
            yield part.text or part.refusal
        elif media := part.to_media(f"{param}[{index}]"):
            yield media
        elif omissions:
            yield omissions.stand_in(part.type)
        else:
            raise not_text(f"{param}[{index}]", part.type)


def with_content(message: Message, parts: Iterable[str | Media]) -> Message:
    """As in llama-server, nothing comes between a picture and the text beside it."""
    content: list[str] = []
    media: list[Media] = []
    texts: list[str] = []  # since the last of the media
    for part in parts:
        if isinstance(part, str):
            texts.append(part)
        else:
            content += [join_parts(texts), part.placeholder]
            media.append(part)
            texts = []
    return replace(message, content="".join([*content, join_parts(texts)]), media=tuple(media))


def not_text(
    param: str, kind: str, media_types: str = "image_url, input_image and input_audio"
) -> InvalidRequest:
    return InvalidRequest(
        f"{param} is of type {kind[:50]!r}, which is not supported. Beside text, this route takes "
        f"parts of type {media_types}. Send the content as one of those, or leave that part out.",
        param=param,
    )
