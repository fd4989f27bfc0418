"""The items of a response's input, as the messages of a conversation."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from orchestrator.api.common.content import ContentPart, content_parts, with_content
from orchestrator.api.common.ignored import IgnoredFields
from orchestrator.api.common.tools import tool_call
from orchestrator.api.http.bodies import Items, RequestFields, required
from orchestrator.api.open_responses.tools import SEARCH, ResponseTool, flat_name
from orchestrator.conversation import Media, Message, ToolCall, join_parts
from orchestrator.errors import InvalidRequest
from orchestrator.notice import NoticeCode

TEXT_TYPES = ("input_text", "output_text", "text", "refusal")
PACKED = "podium:"

Output = str | Items[ContentPart] | dict[str, Any] | list[Any]  # the last two are hosted tools'


def pack_reasoning(text: str) -> str:
    """For `encrypted_content`, which is all that some clients send back. It hides nothing."""
    return PACKED + base64.b64encode(text.encode()).decode()


class InputItem(RequestFields):
    """Its type says which of the other fields count."""

    type: str = ""
    id: str = ""
    role: str | None = None
    content: str | Items[ContentPart] = ""
    summary: Items[ContentPart] = []
    encrypted_content: str = ""
    call_id: str | None = None
    name: str | None = None
    namespace: str = ""
    arguments: str | dict[str, Any] = ""
    input: str = ""
    output: Annotated[Output, Field(union_mode="left_to_right")] = ""
    tools: Items[ResponseTool] = []

    @property
    def kind(self) -> str:
        return self.type or ("item_reference" if self.id and not self.role else "message")

    def to_parts(self, param: str) -> list[str | Media]:
        return list(content_parts(self.content, TEXT_TYPES, f"{param}.content"))

    def to_text(self, param: str) -> str:
        return join_parts(part for part in self.to_parts(param) if isinstance(part, str))

    def to_reasoning(self, param: str, omissions: IgnoredFields) -> str:
        if content := self.content:
            return content if isinstance(content, str) else join_parts(one.text for one in content)
        if self.encrypted_content.startswith(PACKED):
            try:
                packed = self.encrypted_content.removeprefix(PACKED)
                return base64.b64decode(packed, validate=True).decode()
            except ValueError:
                param += ".encrypted_content"
                message = f"{param} is damaged. Send it as it came, or leave it out."
                raise InvalidRequest(message, param=param) from None
        if self.encrypted_content:
            omissions.add(NoticeCode.CONTENT_IGNORED, "encrypted_content")
        return "\n\n".join(part.text for part in self.summary)

    def to_references(self) -> Message:
        """Of an item that brings tools: the result of the client's search, or else a remark."""
        names = tuple(name for tool in self.tools for name in tool.flat_names())
        text = "" if names else "No tool was found."
        role = "tool" if self.call_id else "developer"
        return Message(role, text, tool_call_id=self.call_id or "", tool_references=names)

    def to_call(self, param: str) -> ToolCall:
        name = SEARCH
        if self.type != "tool_search_call":
            name = flat_name(self.namespace, required(self.name, f"{param}.name"))
        arguments = {"input": self.input} if self.type == "custom_tool_call" else self.arguments
        return tool_call(required(self.call_id, f"{param}.call_id"), name, arguments)

    def to_result(self, param: str, omissions: IgnoredFields) -> Message:
        answers = required(self.call_id, f"{param}.call_id")
        if isinstance(self.output, str):
            return Message("tool", self.output, tool_call_id=answers)
        if isinstance(self.output, dict) or not all(
            isinstance(part, ContentPart) for part in self.output
        ):
            param += ".output"
            raise InvalidRequest(f"{param} must be a string or a list of parts.", param=param)
        parts = content_parts(self.output, TEXT_TYPES, f"{param}.output", omissions)
        return with_content(Message("tool", tool_call_id=answers), parts)


@dataclass
class _AssistantTurn:
    """Its reasoning, text and calls are items of their own, and a template wants one message."""

    thoughts: list[str] = field(default_factory=list)
    texts: list[str | Media] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)

    def end(self) -> Iterator[Message]:
        if self.thoughts or self.texts or self.calls:
            thought, calls = join_parts(self.thoughts), tuple(self.calls)
            message = Message("assistant", reasoning=thought, tool_calls=calls)
            yield with_content(message, self.texts)
        self.thoughts, self.texts, self.calls = [], [], []

    def end_if_answered(self) -> Iterator[Message]:
        """Text may follow a call in one turn, but what follows an answer is another turn."""
        if self.texts and not self.calls:
            yield from self.end()


def num_opening_items(items: list[tuple[str, InputItem]]) -> int:
    """Those before the model's first turn. A tool that comes later is deferred."""

    def opens(item: InputItem) -> bool:
        return item.kind in ("message", "additional_tools") and item.role != "assistant"

    return next((index for index, (_, item) in enumerate(items) if not opens(item)), len(items))


def to_messages(items: list[tuple[str, InputItem]], omissions: IgnoredFields) -> Iterator[Message]:
    """Each item comes with the param that an error names."""
    turn = _AssistantTurn()
    num_opening = num_opening_items(items)
    for index, (param, item) in enumerate(items):
        match item.kind:
            case "reasoning":
                yield from turn.end_if_answered()
                turn.thoughts.append(item.to_reasoning(param, omissions))
            case "message" if item.role == "assistant":
                yield from turn.end_if_answered()
                turn.texts += item.to_parts(param) or [""]
            case "function_call" | "custom_tool_call":
                turn.calls.append(item.to_call(param))
            case "tool_search_call" if item.call_id:  # a hosted search has no id
                turn.calls.append(item.to_call(param))
            case "tool_search_output" | "additional_tools" if index >= num_opening:
                yield from turn.end()
                yield item.to_references()
            case "message":
                yield from turn.end()
                role = required(item.role, f"{param}.role")
                yield with_content(Message(role), item.to_parts(param))
            case "function_call_output" | "custom_tool_call_output":
                yield from turn.end()
                yield item.to_result(param, omissions)
            case "compaction" | "compaction_trigger":
                message = f"{param} is a compaction, which Podium cannot read or make."
                raise InvalidRequest(f"{message} Send the messages themselves.", param=param)
            case kind if kind != "additional_tools":
                omissions.add(NoticeCode.CONTENT_IGNORED, kind)
    yield from turn.end()
