"""The body of a chat completion: its messages and its tools."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from orchestrator.api.common.content import ContentPart, content_parts, with_content
from orchestrator.api.common.generation import GenerationBody
from orchestrator.api.common.ignored import IgnoredFields
from orchestrator.api.common.sampling import Effort, TopLogprobs
from orchestrator.api.common.tools import Mode, ToolChoice, ToolName, ToolSelection, tool_call
from orchestrator.api.http.bodies import Items, RequestFields
from orchestrator.conversation import Conversation, Message, Tool, ToolCall
from orchestrator.errors import InvalidRequest
from orchestrator.request import Request

TEXT_TYPES = ("text", "refusal")


class FunctionCall(RequestFields):
    name: str
    arguments: str | dict[str, Any] = ""

    def to_call(self, identifier: str) -> ToolCall:
        return tool_call(identifier, self.name, self.arguments)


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

    def to_message(self, param: str, omissions: IgnoredFields | None = None) -> Message:
        calls = [call.function.to_call(call.id) for call in self.tool_calls]
        if self.function_call and not calls:
            calls = [self.function_call.to_call("")]
        message = Message(
            role=self.role,
            name=self.name,
            reasoning=self.reasoning_content or self.reasoning,
            tool_calls=tuple(calls),
            tool_call_id=self.tool_call_id,
        )
        lenient = omissions if self.role in ("tool", "function") else None
        parts = content_parts(self.content, TEXT_TYPES, f"{param}.content", lenient)
        message = with_content(message, parts)
        return message if message.content else replace(message, content=self.refusal)


class Function(RequestFields):
    name: ToolName
    description: str = ""
    parameters: dict[str, Any] = {}
    strict: bool = False

    def to_tool(self) -> Tool:
        return Tool(self.name, self.description, self.parameters, self.strict)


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
    tool_choice: Mode | FunctionTool | AllowedToolsChoice = "auto"
    parallel_tool_calls: bool = True
    functions: Items[Function] = []
    function_call: Literal["none", "auto"] | Function | None = None
    reasoning_effort: Effort = ""
    chat_template_kwargs: dict[str, Any] = {}
    continue_final_message: bool | None = None
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0

    def to_request(self) -> Request:
        omissions = IgnoredFields()
        messages = tuple(
            item.to_message(f"messages[{n}]", omissions) for n, item in enumerate(self.messages)
        )
        selection = self._tool_selection()
        conversation = Conversation(
            messages=messages,
            tools=selection.callable_tools(),
            reasoning_effort=self.reasoning_effort,
            template_variables=self.chat_template_kwargs,
        )
        request = self.request_for((conversation,))
        return replace(
            request,
            demands=selection.constrain(request.demands),
            continue_final=self.continue_final_message,
            notices=request.notices + omissions.notices(),
            top_logprobs=self.top_logprobs if self.logprobs or self.top_logprobs else None,
        )

    def _tool_selection(self) -> ToolSelection:
        if self.tools and self.functions:
            raise InvalidRequest("Give tools or functions, not both.", param="functions")
        functions = self.functions or [tool.function for tool in self.tools]
        return ToolSelection(
            [function.to_tool() for function in functions],
            to_tool_choice(self.function_call or self.tool_choice),
            parallel=self.parallel_tool_calls and not self.functions,
        )


def to_tool_choice(given: Mode | Function | FunctionTool | AllowedToolsChoice) -> ToolChoice:
    if isinstance(given, str):
        return ToolChoice(given)
    if isinstance(given, AllowedToolsChoice):
        allowed = given.allowed_tools
        return ToolChoice(allowed.mode, tuple(tool.function.name for tool in allowed.tools))
    function = given.function if isinstance(given, FunctionTool) else given
    return ToolChoice("named", (function.name,))
