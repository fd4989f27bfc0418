"""The template of a backend that takes messages, and renders them itself."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from backends.protocol import worker_pb2 as pb
from orchestrator.conversation import Conversation, Message, Tool
from orchestrator.formats.families import HERMES
from orchestrator.formats.format import PLAIN, ChatFormat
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
        chat = pb.Chat(
            messages=map(_message, conversation.messages),
            tools_json=_json([_tool(tool) for tool in conversation.tools]),
            template_variables_json=_json(variables),
        )
        return PromptText("", chat=chat), ()

    def detect_format(self, markers: frozenset[str] = frozenset()) -> ChatFormat:
        return replace(PLAIN, calls=HERMES)  # as proto/worker.proto has it

    def probe_turn_end(self, markers: frozenset[str]) -> TurnEnd:
        return TurnEnd()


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
