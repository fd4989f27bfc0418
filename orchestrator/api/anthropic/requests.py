"""The bodies of /v1/messages and of its count of tokens."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from orchestrator.api.anthropic.content import InputMessage, SystemBlock, system_text
from orchestrator.api.common.agent_body import AgentBody
from orchestrator.api.common.ignored import IgnoredFields
from orchestrator.api.common.sampling import INT32_MAX, Effort
from orchestrator.api.common.tools import ToolChoice, ToolName, ToolSelection
from orchestrator.api.http.bodies import Items, RequestFields, required
from orchestrator.conversation import Message, Tool
from orchestrator.notice import NoticeCode
from orchestrator.request import Request

MaxTokens = Annotated[int, Field(ge=1, le=INT32_MAX)]


class MessagesTool(RequestFields):
    type: str = "custom"  # any other is defined by Anthropic, and comes with no schema
    name: ToolName | None = None
    description: str = ""
    input_schema: dict[str, Any] = {}
    strict: bool = False
    eager_input_streaming: bool = False
    defer_loading: bool = False

    def to_function(self, param: str) -> Tool:
        return Tool(
            name=required(self.name, f"{param}.name"),
            description=self.description,
            parameters=self.input_schema,
            strict=self.strict,
            deferred=self.defer_loading,
        )


class MessagesToolChoice(RequestFields):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: ToolName | None = None
    disable_parallel_tool_use: bool = False

    def to_choice(self) -> ToolChoice:
        if self.type == "tool":
            return ToolChoice("named", (required(self.name, "tool_choice.name"),))
        return ToolChoice("required" if self.type == "any" else self.type)


class Thinking(RequestFields):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]


class OutputFormat(RequestFields):
    type: Literal["json_schema"]
    schema_: dict[str, Any] = Field(alias="schema")


class OutputConfig(RequestFields):
    effort: Effort = ""
    format: OutputFormat | None = None


class CountBody(AgentBody):
    HARMLESS: ClassVar = frozenset(
        {"metadata", "service_tier", "cache_control", "inference_geo", "speed"}
    )
    UNSUPPORTED: ClassVar = {"thread": (), "compaction": (), "mcp_servers": ([],)}

    messages: Annotated[Items[InputMessage], Field(min_length=1)]
    system: str | Items[SystemBlock] = ""
    tools: Items[MessagesTool] = []
    tool_choice: MessagesToolChoice = MessagesToolChoice()
    stop_sequences: Items[str] = []
    thinking: Thinking | None = None
    output_config: OutputConfig = OutputConfig()
    output_format: OutputFormat | None = None  # the beta's place for output_config.format

    def to_request(self) -> Request:
        omissions = IgnoredFields()
        omissions.add_unread("output_config", self.output_config)
        messages = [Message("system", text)] if (text := system_text(self.system)) else []
        for index, message in enumerate(self.messages):
            messages += message.to_messages(f"messages[{index}]", omissions)
        format = self.output_config.format or self.output_format
        schema = format.schema_ if format else None
        tools, effort = self._tool_selection(omissions), self._effort(omissions)
        request = self.conversation_request(messages, tools, effort, schema, omissions)
        return replace(
            request,
            stop=(*request.stop, *filter(None, self.stop_sequences)),
            continue_final=messages[-1].role == "assistant" and not messages[-1].tool_calls,
        )

    def _tool_selection(self, omissions: IgnoredFields) -> ToolSelection:
        tools = []
        for index, tool in enumerate(self.tools):
            if tool.type == "custom":
                tools.append(tool.to_function(f"tools[{index}]"))
                omissions.add_unread("tools[]", tool)
            else:
                omissions.add(NoticeCode.TOOL_IGNORED, tool.type)
        # That search would run on Anthropic's servers, so nothing would find a deferred tool.
        if any(tool.type.startswith("tool_search_tool") for tool in self.tools):
            tools = [replace(tool, deferred=False) for tool in tools]
        choice = self.tool_choice
        return ToolSelection(tools, choice.to_choice(), not choice.disable_parallel_tool_use)

    def _effort(self, omissions: IgnoredFields) -> str:
        if not self.thinking:
            return self.output_config.effort
        omissions.add_unread("thinking", self.thinking)
        return "none" if self.thinking.type == "disabled" else self.output_config.effort or "medium"


class MessagesBody(CountBody):
    max_tokens: MaxTokens
