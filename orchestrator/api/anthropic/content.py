"""Anthropic's messages and their blocks, as the messages of a conversation."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from orchestrator.api.common.content import join_parts, not_text
from orchestrator.api.common.ignored import IgnoredFields
from orchestrator.api.common.tools import tool_call
from orchestrator.api.http.bodies import Items, RequestFields, required
from orchestrator.conversation import Message
from orchestrator.notice import NoticeCode

# Claude Code puts this first, with a value that changes from request to request. It is addressed
# to Anthropic's servers, and in a prompt it would leave no prefix to reuse.
BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
REFERENCE = "tool_reference"


class SystemBlock(RequestFields):
    type: Literal["text"]
    text: str


class ResultBlock(RequestFields):
    type: str
    text: str = ""
    tool_name: str = ""

    def to_text(self, omissions: IgnoredFields) -> str:
        return self.text if self.type == "text" else omissions.stand_in(self.type)


class InputBlock(RequestFields):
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
            raise not_text(f"{param}.content", "object")
        blocks = self.content
        if isinstance(blocks, str):
            blocks = [ResultBlock(type="text", text=blocks)]
        references = tuple(block.tool_name for block in blocks if block.type == REFERENCE)
        text = join_parts(block.to_text(omissions) for block in blocks if block.type != REFERENCE)
        answers = required(self.tool_use_id, f"{param}.tool_use_id")
        text = f"Error: {text}" if self.is_error else text
        return Message("tool", text, tool_call_id=answers, tool_references=references)


class InputMessage(RequestFields):
    role: Literal["user", "assistant", "system"]
    content: str | Items[InputBlock]

    def to_messages(self, param: str, omissions: IgnoredFields) -> Iterator[Message]:
        """Each result is a message of its own, and they come before the text beside them."""
        if isinstance(self.content, str):
            yield Message(self.role, self.content)
            return
        texts, thoughts, calls, has_results = [], [], [], False
        for index, block in enumerate(self.content):
            where = f"{param}.content[{index}]"
            match block.type, self.role:
                case "text", _:
                    texts.append(block.text)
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
                    raise not_text(where, kind)
        if texts or not has_results:
            text, reasoning = join_parts(texts), join_parts(thoughts)
            yield Message(self.role, text, reasoning=reasoning, tool_calls=tuple(calls))


def system_text(system: str | list[SystemBlock]) -> str:
    texts = [system] if isinstance(system, str) else [block.text for block in system]
    return "\n\n".join(filter(None, (BILLING_LINE.sub("", text) for text in texts)))
