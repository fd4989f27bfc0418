"""The parts of a message's content. Only text is supported."""

from collections.abc import Iterable
from dataclasses import replace

from orchestrator.api.http.bodies import RequestFields
from orchestrator.conversation import Media, Message
from orchestrator.errors import InvalidRequest


class ContentPart(RequestFields):
    type: str
    text: str = ""
    refusal: str = ""


def joined_text(content: str | list[ContentPart], text_types: tuple[str, ...], param: str) -> str:
    if isinstance(content, str):
        return content
    for index, part in enumerate(content):
        if part.type not in text_types:
            raise not_text(f"{param}[{index}]", part.type)
    return join_parts(part.text or part.refusal for part in content)


def join_parts(texts: Iterable[str]) -> str:
    """A line break keeps two parts apart, unless white space already does."""
    pieces: list[str] = []
    for text in filter(None, texts):
        if pieces and not (pieces[-1][-1].isspace() or text[0].isspace()):
            pieces.append("\n")
        pieces.append(text)
    return "".join(pieces)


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


def not_text(param: str, kind: str) -> InvalidRequest:
    return InvalidRequest(
        f"{param} is of type {kind[:50]!r}, but a message may hold only text: images, audio and "
        "files are not supported yet. Leave that part out.",
        param=param,
    )
