"""What the bodies of /v1/responses and /v1/messages share, with each other and with a chat."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from orchestrator.api.http.bodies import RequestFields
from orchestrator.api.openai.chat_request import (
    AllowedTools,
    AllowedToolsChoice,
    ChatBody,
    Function,
    FunctionTool,
)
from orchestrator.api.openai.requests import GenerationBody
from orchestrator.conversation import Conversation, Message
from orchestrator.errors import InvalidRequest
from orchestrator.notice import Notice, NoticeCode
from orchestrator.request import Request

Value = TypeVar("Value")
Effort = Literal["", "none", "minimal", "low", "medium", "high", "xhigh", "max"]
Mode = Literal["none", "auto", "required"]
Choice = Mode | FunctionTool | AllowedToolsChoice

# Every prefix is cached, and every tool is offered at once.
HARMLESS_INSIDE = frozenset({"cache_control", "defer_loading"})
OMISSIONS = {
    NoticeCode.FIELD_IGNORED: "These fields of the request were ignored",
    NoticeCode.TOOL_IGNORED: "Podium runs no tools itself, so the model was not offered these",
    NoticeCode.CONTENT_IGNORED: "The model was not shown content of these types",
    NoticeCode.GRAMMAR_NOT_ENFORCED: (
        "These tools' grammars were shown to the model, but not enforced"
    ),
}


class IgnoredFields:
    """What a translation leaves out, as one notice for each kind."""

    def __init__(self) -> None:
        self._names: dict[NoticeCode, dict[str, None]] = {}

    def add(self, code: NoticeCode, name: str) -> None:
        self._names.setdefault(code, {})[name] = None

    def add_unread(self, param: str, fields: RequestFields) -> None:
        for name in fields.model_extra or ():
            if name not in HARMLESS_INSIDE:
                self.add(NoticeCode.FIELD_IGNORED, f"{param}.{name}")

    def stand_in(self, kind: str) -> str:
        """For a part of a tool's result. A refusal would recur in every later turn of the agent."""
        self.add(NoticeCode.CONTENT_IGNORED, kind)
        return f"[{kind[:50]} left out]"

    def notices(self) -> tuple[Notice, ...]:
        return tuple(
            Notice(code, f"{OMISSIONS[code]}: {', '.join(map(repr, names))[:500]}.")
            for code, names in self._names.items()
        )


@dataclass(frozen=True)
class ToolSelection:
    """Tools and the choice among them, in a chat's terms."""

    functions: Sequence[Function]
    choice: Choice
    parallel: bool


def named_choice(name: str) -> FunctionTool:
    return FunctionTool(function=Function.model_construct(name=name))


def allowed_choice(mode: Literal["auto", "required"], names: Iterable[str]) -> AllowedToolsChoice:
    allowed = AllowedTools(mode=mode, tools=[named_choice(name) for name in names])
    return AllowedToolsChoice(type="allowed_tools", allowed_tools=allowed)


def required(value: Value | None, param: str) -> Value:
    """For a field that only some types of an item need."""
    if value is None:
        raise InvalidRequest(f"{param} is required with that type.", param=param)
    return value


class AgentBody(GenerationBody):
    """It takes a chat's sampling fields too, and has one choice."""

    n: Literal[1] = 1
    chat_template_kwargs: dict[str, Any] = {}

    def conversation_request(
        self,
        messages: Iterable[Message],
        offer: ToolSelection,
        effort: str,
        schema: dict[str, Any] | None,
        omissions: IgnoredFields,
    ) -> Request:
        chat = ChatBody.model_construct(
            model=self.model,
            messages=[],
            tools=[FunctionTool(function=function) for function in offer.functions],
            tool_choice=offer.choice,
            parallel_tool_calls=offer.parallel,
        ).to_request()
        (offered,) = chat.prompts
        assert isinstance(offered, Conversation)
        conversation = Conversation(
            messages=tuple(messages),
            tools=offered.tools,
            reasoning_effort=effort,
            template_variables=self.chat_template_kwargs,
        )
        request = self.request_for((conversation,))
        if schema is not None and request.demands.has_document:
            message = "The reply has a format already. Leave grammar and response_format out."
            raise InvalidRequest(message, param="grammar" if self.grammar else "response_format")
        demands = replace(
            chat.demands,
            json_schema=request.demands.json_schema if schema is None else schema,
            gbnf=request.demands.gbnf,
        )
        return replace(request, demands=demands, notices=request.notices + omissions.notices())
