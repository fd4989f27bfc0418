"""Anthropic's messages and their blocks, as the messages of a conversation."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

from orchestrator.api.common.content import not_text, with_content
from orchestrator.api.common.ignored import IgnoredFields
from orchestrator.api.common.tools import tool_call
from orchestrator.api.http.bodies import Items, RequestFields, required
from orchestrator.conversation import Media, Message, join_parts
from orchestrator.notice import NoticeCode

# Claude Code puts this first, with a value that changes from request to request. It is addressed
# to Anthropic's servers, and in a prompt it would leave no prefix to reuse.
BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
REFERENCE = "tool_reference"


class SystemBlock(RequestFields):
    type: Literal["text"]
    text: str


class ImageSource(RequestFields):
    data: str = ""
    url: str = ""


class _MaybeImage(RequestFields):
    # A search result's source is a string, and a document's may have other fields.
    source: ImageSource | str = ""

    def to_image(self, param: str) -> Media:
        source = self.source
        return Media(
            "image", source if isinstance(source, str) else source.data or source.url, param
        )


class ResultBlock(_MaybeImage):
    type: str
    text: str = ""
    tool_name: str = ""

    def to_text(self, omissions: IgnoredFields) -> str:
        return self.text if self.type == "text" else omissions.stand_in(self.type)


class InputBlock(_MaybeImage):
    """Its type says which of the other fields count."""

    type: str
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str | None = None
    input: dict[str, Any] = {}
    tool_use_id: str | None = None
    content: str | Items[ResultBlock] | dict[str, Any] = ""  # a server tool's may be an object
    is_error: bool = False

    def to_result(self, param: str, omissions: IgnoredFields) -> Message:
        if isinstance(self.content, dict):
            raise not_text(f"{param}.content", "object", "image")
        blocks = self.content
        if isinstance(blocks, str):
            blocks = [ResultBlock(type="text", text=blocks)]
        references = tuple(block.tool_name for block in blocks if block.type == REFERENCE)
        parts = (
            block.to_image(f"{param}.content[{index}]")
            if block.type == "image"
            else block.to_text(omissions)
            for index, block in enumerate(blocks)
            if block.type != REFERENCE
        )
        answers = required(self.tool_use_id, f"{param}.tool_use_id")
        result = with_content(
            Message("tool", tool_call_id=answers, tool_references=references), parts
        )
        return replace(result, content=f"Error: {result.content}") if self.is_error else result


class InputMessage(RequestFields):
    role: Literal["user", "assistant", "system"]
    content: str | Items[InputBlock]

    def to_messages(self, param: str, omissions: IgnoredFields) -> Iterator[Message]:
        """Each result is a message of its own, and they come before the text beside them."""
        if isinstance(self.content, str):
            yield Message(self.role, self.content)
            return
        parts: list[str | Media] = []
        thoughts, calls, has_results = [], [], False
        for index, block in enumerate(self.content):
            where = f"{param}.content[{index}]"
            match block.type, self.role:
                case "text", _:
                    parts.append(block.text)
                case "image", _:
                    parts.append(block.to_image(where))
                case "thinking", "assistant":
                    thoughts.append(block.thinking)
                case "tool_use", "assistant":
                    name = required(block.name, f"{where}.name")
                    calls.append(tool_call(block.id, name, block.input))
                case "tool_result", "user":
                    has_results = True
                    yield block.to_result(where, omissions)
                case kind, "assistant":  # redacted thinking, or the work of a server's tool
                    omissions.add(NoticeCode.CONTENT_IGNORED, kind)
                case kind, _:
                    raise not_text(where, kind, "image")
        if parts or not has_results:
            message = Message(self.role, reasoning=join_parts(thoughts), tool_calls=tuple(calls))
            yield with_content(message, parts)


def system_text(system: str | list[SystemBlock]) -> str:
    texts = [system] if isinstance(system, str) else [block.text for block in system]
    return "\n\n".join(filter(None, (BILLING_LINE.sub("", text) for text in texts)))
