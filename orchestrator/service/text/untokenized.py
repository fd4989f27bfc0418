"""Plans for a backend that has no tokenizer to offer: it takes text, or the messages themselves."""

import json
from dataclasses import dataclass, replace

from backends.protocol import worker_pb2 as pb
from orchestrator.config.settings import Setting, Settings
from orchestrator.conversation import Conversation, Message, Tool
from orchestrator.errors import InvalidRequest
from orchestrator.formats.families import HERMES
from orchestrator.formats.format import PLAIN
from orchestrator.prompt.markers import PromptText
from orchestrator.prompt.turn_end import TurnEnd
from orchestrator.request import Prompt, Request
from orchestrator.service.text.plan import GenerationPlan
from orchestrator.service.text.profile import ModelProfile
from orchestrator.service.text.prompting import PreparedPrompt
from orchestrator.service.text.rendering import RenderedPrompt, Renderer
from orchestrator.service.text.templates import NO_TEMPLATE

BACKENDS_TEMPLATE = Setting("unknown", "the backend's own")


@dataclass(frozen=True)
class ChatPrompt(PreparedPrompt):
    chat: pb.Chat | None = None


class TextPlan(GenerationPlan):
    def generate_request(self, prompt: PreparedPrompt, attempt: int) -> pb.GenerateRequest:
        request = super().generate_request(prompt, attempt)
        request.stop.extend(self.reply_rules(prompt).model_stops)
        if isinstance(prompt, ChatPrompt) and prompt.chat:
            request.chat.CopyFrom(prompt.chat)
        else:
            request.text = prompt.rendered.text
        return request

    def _tokenizer_space(self, prompt: PreparedPrompt) -> bytes:
        return b""


async def plan_without_tokens(
    request: Request, renderer: Renderer, settings: Settings
) -> GenerationPlan:
    if request.demands.must_call or request.demands.has_document:
        raise _cannot(renderer.profile, "hold a reply to a schema, a grammar or a tool_choice")
    prompts = [await _prepare(prompt, request, renderer) for prompt in request.prompts]
    return TextPlan(request, renderer.profile, settings, prompts)


async def _prepare(prompt: Prompt, request: Request, renderer: Renderer) -> PreparedPrompt:
    profile = renderer.profile
    if isinstance(prompt, tuple):
        raise _cannot(profile, "read token ids")
    if not isinstance(prompt, Conversation):
        return PreparedPrompt(await renderer.completion(prompt), [])
    if any(tool.strict for tool in prompt.tools):
        raise _cannot(profile, "hold a call to a strict tool's schema")
    if not _templates_itself(profile):
        return PreparedPrompt(await renderer.chat(prompt, request), [])
    if request.continue_final:
        raise _cannot(profile, "continue a message")
    format = replace(PLAIN, calls=HERMES)  # as the contract has it
    dialect = replace(profile.chat, format=format, turn_end=TurnEnd())
    rendered = RenderedPrompt(PromptText(""), BACKENDS_TEMPLATE, (), dialect, prompt.tools)
    return ChatPrompt(rendered, [], chat=_chat(prompt, profile))


def _templates_itself(profile: ModelProfile) -> bool:
    asked = profile.model.config.template.use_tokenizer_template
    able = pb.CAPABILITY_CHAT in profile.facts.capabilities
    return able and (asked or profile.chat.setting == NO_TEMPLATE)


def _chat(conversation: Conversation, profile: ModelProfile) -> pb.Chat:
    config, variables = profile.model.config, {}
    if effort := conversation.reasoning_effort or config.reasoning_effort:
        variables = {"reasoning_effort": effort, "enable_thinking": effort != "none"}
    elif config.reasoning.disable:
        variables = {"enable_thinking": False}
    return pb.Chat(
        messages=map(_message, conversation.messages),
        tools_json=_json([_tool(tool) for tool in conversation.tools]),
        template_variables_json=_json(
            {**variables, **config.chat_template_kwargs, **conversation.template_variables}
        ),
    )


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


def _cannot(profile: ModelProfile, what: str) -> InvalidRequest:
    return InvalidRequest(
        f"The backend of {profile.model.name!r} cannot {what}. Leave that out, or use a model on "
        "llama-cpp or transformers."
    )
