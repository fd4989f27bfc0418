"""Ollama's messages, their pictures, and its tools."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from orchestrator.api.common.tools import ToolName, tool_call
from orchestrator.api.http.bodies import Items
from orchestrator.api.ollama.fields import OllamaFields
from orchestrator.conversation import Media, MediaKind, Message, Tool

PICTURE_TAG = "[img]"
# In base64: an MP3 file starts with "ID3" or with a frame, and a WAV file has "AVE" at byte 9.
MP3_STARTS = ("SUQz", "//", "/+")
WAV_START, WAV_SIGN = "UklGR", "QVZF"


class OllamaFunctionCall(OllamaFields):
    name: str
    arguments: dict[str, Any] = {}


class OllamaToolCall(OllamaFields):
    id: str = ""
    function: OllamaFunctionCall


class OllamaMessage(OllamaFields):
    role: str
    content: str = ""
    thinking: str = ""
    images: Items[str] = []
    tool_calls: Items[OllamaToolCall] = []
    tool_name: str = ""
    tool_call_id: str = ""

    def to_message(self, param: str) -> Message:
        message = Message(
            role=self.role.lower(),
            content=self.content,
            name=self.tool_name,
            reasoning=self.thinking,
            tool_calls=tuple(
                tool_call(call.id, call.function.name, call.function.arguments)
                for call in self.tool_calls
            ),
            tool_call_id=self.tool_call_id,
        )
        return with_images(message, self.images, f"{param}.images")


class OllamaFunction(OllamaFields):
    name: ToolName
    description: str = ""
    parameters: dict[str, Any] = {}


class OllamaTool(OllamaFields):
    function: OllamaFunction

    def to_tool(self) -> Tool:
        function = self.function
        return Tool(function.name, function.description, _without_nulls(function.parameters))


def with_images(message: Message, images: Sequence[str], param: str) -> Message:
    """Each takes the place of an `[img]` in the text. Those that find none go before it."""
    if not images:
        return message
    media = [Media(_kind_of(data), data, f"{param}[{n}]") for n, data in enumerate(images)]
    first, *texts = message.content.split(PICTURE_TAG, len(media))
    placed, leading = media[: len(texts)], media[len(texts) :]
    rest = (one.placeholder + text for one, text in zip(placed, texts, strict=True))
    content = "".join([*(one.placeholder for one in leading), first, *rest])
    return replace(message, content=content, media=(*leading, *placed))


def _kind_of(data: str) -> MediaKind:
    is_wav = data.startswith(WAV_START) and data[12:16] == WAV_SIGN
    return "audio" if is_wav or data.startswith(MP3_STARTS) else "image"


def _without_nulls(schema: Any) -> Any:
    """Clients in Go write `"required": null` and the like, which no JSON Schema may hold."""
    if not isinstance(schema, dict):
        return schema
    cleaned = {}
    for keyword, value in schema.items():
        if keyword == "properties" and isinstance(value, dict):
            cleaned[keyword] = {name: _without_nulls(one) for name, one in value.items()}
        elif value is not None or keyword in ("const", "default"):
            cleaned[keyword] = value
    return cleaned
