"""The body of a chat completion: its messages and its tools."""

import json
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from orchestrator.api.http.bodies import Items, RequestFields
from orchestrator.api.openai.requests import GenerationBody, TopLogprobs
from orchestrator.conversation import Conversation, Message, Tool, ToolCall
from orchestrator.errors import InvalidRequest
from orchestrator.request import Request

# Wider than OpenAI's rule, as MCP servers use dots and slashes, but nothing a call's syntax needs.
ToolName = Annotated[str, Field(pattern=r"^[\w.:/-]{1,128}$")]


def not_text(param: str, kind: str) -> InvalidRequest:
    return InvalidRequest(
        f"{param} is of type {kind[:50]!r}, but a message may hold only text: images, audio and "
        "files are not supported yet. Leave that part out.",
        param=param,
    )


class ContentPart(RequestFields):
    type: str
    text: str = ""
    refusal: str = ""


class FunctionCall(RequestFields):
    name: str
    arguments: str | dict[str, Any] = ""

    def to_call(self, identifier: str) -> ToolCall:
        given = self.arguments
        text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
        return ToolCall(identifier, self.name, text)


class MessageCall(RequestFields):
    id: str = ""
    function: FunctionCall


class ChatMessage(RequestFields):
    role: str
    content: str | Items[ContentPart] = ""
    refusal: str = ""
    name: str = ""
    reasoning_content: str = ""
    reasoning: str = ""
    tool_calls: Items[MessageCall] = []
    function_call: FunctionCall | None = None
    tool_call_id: str = ""

    def to_message(self, param: str) -> Message:
        calls = [call.function.to_call(call.id) for call in self.tool_calls]
        if self.function_call and not calls:
            calls = [self.function_call.to_call("")]
        return Message(
            role=self.role,
            content=self._text(f"{param}.content") or self.refusal,
            name=self.name,
            reasoning=self.reasoning_content or self.reasoning,
            tool_calls=tuple(calls),
            tool_call_id=self.tool_call_id,
        )

    def _text(self, param: str) -> str:
        if isinstance(self.content, str):
            return self.content
        for index, part in enumerate(self.content):
            if part.type not in ("text", "refusal"):
                raise not_text(f"{param}[{index}]", part.type)
        return "".join(part.text or part.refusal for part in self.content)


class Function(RequestFields):
    name: ToolName
    description: str = ""
    parameters: dict[str, Any] = {}
    strict: bool = False


class FunctionTool(RequestFields):
    type: Literal["function"] = "function"
    function: Function


class AllowedTools(RequestFields):
    mode: Literal["auto", "required"]
    tools: Items[FunctionTool]


class AllowedToolsChoice(RequestFields):
    type: Literal["allowed_tools"]
    allowed_tools: AllowedTools


class ChatBody(GenerationBody):
    UNSUPPORTED: ClassVar = {"modalities": (["text"],), "audio": (), "web_search_options": ()}

    messages: Annotated[Items[ChatMessage], Field(min_length=1)]
    tools: Items[FunctionTool] = []
    tool_choice: Literal["none", "auto", "required"] | FunctionTool | AllowedToolsChoice = "auto"
    parallel_tool_calls: bool = True
    functions: Items[Function] = []
    function_call: Literal["none", "auto"] | Function | None = None
    reasoning_effort: Literal["", "none", "minimal", "low", "medium", "high", "xhigh", "max"] = ""
    chat_template_kwargs: dict[str, Any] = {}
    continue_final_message: bool | None = None
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0

    def to_request(self) -> Request:
        messages = tuple(item.to_message(f"messages[{n}]") for n, item in enumerate(self.messages))
        tools, mode = self._tools_on_offer()
        conversation = Conversation(
            messages=messages,
            tools=tools,
            reasoning_effort=self.reasoning_effort,
            template_variables=self.chat_template_kwargs,
        )
        request = self.request_for((conversation,))
        demands = replace(
            request.demands,
            must_call=mode in ("required", "named"),
            parallel_calls=self.parallel_tool_calls and mode != "named" and not self.functions,
        )
        return replace(
            request,
            demands=demands,
            continue_final=self.continue_final_message,
            top_logprobs=self.top_logprobs if self.logprobs or self.top_logprobs else None,
        )

    def _tools_on_offer(self) -> tuple[tuple[Tool, ...], str]:
        if self.tools and self.functions:
            raise InvalidRequest("Give tools or functions, not both.", param="functions")
        tools: dict[str, Tool] = {}
        for item in self.functions or [tool.function for tool in self.tools]:
            if item.name in tools:
                raise InvalidRequest(
                    f"Two tools are called {item.name}. Rename one.", param="tools"
                )
            tools[item.name] = Tool(item.name, item.description, item.parameters, item.strict)
        mode, names = self._choice(list(tools))
        if unknown := [name for name in names if name not in tools]:
            message = f"tool_choice names {unknown[0]}, which is not in tools. Add it there."
            raise InvalidRequest(message, param="tool_choice")
        if mode == "required" and not names:
            message = "tool_choice requires a call, but there are no tools. Give some."
            raise InvalidRequest(message, param="tool_choice")
        return tuple(tools[name] for name in dict.fromkeys(names)), mode

    def _choice(self, everything: list[str]) -> tuple[str, list[str]]:
        match self.function_call or self.tool_choice:
            case "none":
                return "none", []
            case str(mode):
                return mode, everything
            case Function(name=name) | FunctionTool(function=Function(name=name)):
                return "named", [name]
            case choice:
                assert isinstance(choice, AllowedToolsChoice)
                allowed = choice.allowed_tools
                return allowed.mode, [tool.function.name for tool in allowed.tools]
