"""The template of a backend that takes messages, and renders them itself."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from backends.protocol import worker_pb2 as pb
from orchestrator.conversation import Conversation, Media, Message, Tool, join_parts, split_at_media
from orchestrator.formats.families import HERMES
from orchestrator.formats.format import PLAIN, ChatFormat
from orchestrator.notice import Notice, NoticeCode
from orchestrator.prompt.markers import PromptText
from orchestrator.prompt.template import ChatTemplate, Notices
from orchestrator.prompt.turn_end import TurnEnd


@dataclass(frozen=True)
class BackendTemplate(ChatTemplate):
    variables: Mapping[str, Any] = field(default_factory=dict)  # the YAML's
    disables_thinking: bool = False

    continues_final_message = False
    text = ""

    def build_prompt(
        self,
        conversation: Conversation,
        markers: frozenset[str],
        own_markers: frozenset[str] = frozenset(),
    ) -> tuple[PromptText, Notices]:
        thinking: dict[str, Any] = {"enable_thinking": False} if self.disables_thinking else {}
        if effort := conversation.reasoning_effort:
            thinking = {"reasoning_effort": effort, "enable_thinking": effort != "none"}
        variables = {**thinking, **self.variables, **conversation.template_variables}
        messages, notices = _without_media(conversation)
        chat = pb.Chat(
            messages=map(_message, messages),
            tools_json=_json([_tool(tool) for tool in conversation.tools]),
            template_variables_json=_json(variables),
        )
        return PromptText("", chat=chat), notices

    def detect_format(self, markers: frozenset[str] = frozenset()) -> ChatFormat:
        return replace(PLAIN, calls=HERMES)  # as proto/worker.proto has it

    def probe_turn_end(self, markers: frozenset[str]) -> TurnEnd:
        return TurnEnd()


def _without_media(conversation: Conversation) -> tuple[list[Message], Notices]:
    """Such a backend gets the media apart, and puts them all into the last user message."""
    messages, holders = [], set()
    for index, message in enumerate(conversation.messages):
        parts = split_at_media(message.content, conversation.placeholders)
        if any(isinstance(part, Media) for part in parts):
            holders.add(index)
        text = join_parts(part for part in parts if isinstance(part, str))
        messages.append(replace(message, content=text))
    users = [index for index, message in enumerate(messages) if message.role == "user"]
    if holders <= set(users[-1:]):
        return messages, ()
    change = "This backend puts all pictures and sounds into the last user message."
    return messages, (Notice(NoticeCode.MESSAGES_ADAPTED, change),)


def _message(message: Message) -> pb.ChatMessage:
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments},
        }
        for call in message.tool_calls
    ]
    return pb.ChatMessage(
        role="system" if message.role == "developer" else message.role,
        content=message.content,
        name=message.name,
        reasoning=message.reasoning,
        tool_calls_json=_json(calls),
        tool_call_id=message.tool_call_id,
    )


def _tool(tool: Tool) -> object:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if value else ""
