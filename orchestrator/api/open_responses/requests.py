"""The body of a response."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from orchestrator.api.common.agent_body import AgentBody
from orchestrator.api.common.ignored import IgnoredFields
from orchestrator.api.common.sampling import INT32_MAX, Effort, TopLogprobs
from orchestrator.api.common.tools import Mode, ToolChoice, ToolSelection
from orchestrator.api.http.bodies import Items, Json, RequestFields, required
from orchestrator.api.open_responses.items import InputItem, num_opening_items, to_messages
from orchestrator.api.open_responses.tools import ResponseTool, ResponseToolChoice, ToolRegistry
from orchestrator.conversation import Message
from orchestrator.errors import InvalidRequest
from orchestrator.notice import NoticeCode
from orchestrator.request import Request

WITH_LOGPROBS = "message.output_text.logprobs"
WITH_PACKED_REASONING = "reasoning.encrypted_content"


class TextFormat(RequestFields):
    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str = "reply"
    strict: bool = True  # a schema is enforced either way
    schema_: dict[str, Any] | None = Field(default=None, alias="schema")

    def to_schema(self) -> Json | None:
        if self.type == "text":
            return None
        schema = required(self.schema_, "text.format.schema") if self.type == "json_schema" else {}
        return schema or {"type": "object"}

    def echo(self) -> Json:
        if self.type != "json_schema":
            return {"type": self.type}
        return {"type": self.type, "name": self.name, "schema": self.schema_, "strict": True}


class TextOptions(RequestFields):
    format: TextFormat = TextFormat()


class ReasoningOptions(RequestFields):
    effort: Effort = ""
    summary: Literal["auto", "concise", "detailed"] | None = None


class ResponseBody(AgentBody):
    HARMLESS: ClassVar = AgentBody.HARMLESS | {"client_metadata"}
    UNSUPPORTED: ClassVar = {"background": (False,), "conversation": (), "prompt": ()}

    input: str | Items[InputItem] = []
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool = True
    metadata: dict[str, str] = {}
    tools: Items[ResponseTool] = []
    tool_choice: Mode | ResponseToolChoice = "auto"
    parallel_tool_calls: bool = True
    max_output_tokens: Annotated[int, Field(ge=1, le=INT32_MAX)] | None = None
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    include: Items[str] = []
    top_logprobs: TopLogprobs = 0
    truncation: Literal["auto", "disabled"] = "disabled"

    @property
    def items(self) -> list[InputItem]:
        given = self.input
        return [InputItem(role="user", content=given)] if isinstance(given, str) else given

    def to_request(self) -> Request:
        return self.translate([], self.items)[0]

    def translate(
        self, history: list[InputItem], own: list[InputItem]
    ) -> tuple[Request, ToolRegistry]:
        """`own` is the body's items, with each reference replaced by what it names."""
        items = [("previous_response_id", item) for item in history]
        items += [(f"input[{index}]", item) for index, item in enumerate(own)]
        omissions = self._omissions()
        messages = [Message("system", self.instructions)] if self.instructions else []
        messages += to_messages(items, omissions)
        if not messages:
            raise InvalidRequest("input has no message. Give a text or an item.", param="input")
        registry = ToolRegistry(omissions)
        registry.add(self.tools, "tools")
        num_opening = num_opening_items(items)
        for index, (param, item) in enumerate(items):
            if item.type in ("additional_tools", "tool_search_output"):
                add = registry.add if index < num_opening else registry.add_deferred
                add(item.tools, f"{param}.tools")
        given = self.tool_choice
        choice = ToolChoice(given) if isinstance(given, str) else given.to_choice()
        tools = ToolSelection(registry.functions, choice, self.parallel_tool_calls)
        effort, schema = self.reasoning.effort, self.text.format.to_schema()
        request = self.conversation_request(messages, tools, effort, schema, omissions)
        limit = {"max_tokens": self.max_output_tokens} if self.max_output_tokens else {}
        wants_logprobs = WITH_LOGPROBS in self.include or self.top_logprobs
        return replace(
            request,
            settings={**request.settings, **limit},
            continue_final=False,
            top_logprobs=self.top_logprobs if wants_logprobs else None,
        ), registry

    def repeated_fields(self) -> Json:
        as_given = {"model", "instructions", "previous_response_id", "store", "metadata"}
        as_given |= {"temperature", "top_p", "top_logprobs", "max_output_tokens"}
        choice = self.model_dump(include={"tool_choice"}, exclude_unset=True)
        return self.model_dump(include=as_given) | {
            "tool_choice": choice.get("tool_choice", self.tool_choice),
            "parallel_tool_calls": self.parallel_tool_calls,
            "text": {"format": self.text.format.echo()},
            "reasoning": {
                "effort": self.reasoning.effort or None,
                "summary": self.reasoning.summary,
            },
            "truncation": "disabled",
        }

    def _omissions(self) -> IgnoredFields:
        omissions = IgnoredFields()
        omissions.add_unread("text", self.text)
        omissions.add_unread("text.format", self.text.format)
        omissions.add_unread("reasoning", self.reasoning)
        if self.truncation == "auto":
            omissions.add(NoticeCode.FIELD_IGNORED, "truncation")
        for name in self.include:
            if name not in (WITH_LOGPROBS, WITH_PACKED_REASONING):
                omissions.add(NoticeCode.FIELD_IGNORED, f"include: {name}")
        return omissions
