"""The replies of /v1/responses, for the OpenAPI document. `replies.py` writes them."""

from typing import Any, Literal

from orchestrator.api.common.timings import ReplyTimings
from orchestrator.api.http.openapi import ResponseSchema
from orchestrator.notice import Notice


class ResponseUsage(ResponseSchema):
    input_tokens: int
    input_tokens_details: dict[str, int]
    output_tokens: int
    output_tokens_details: dict[str, int]
    total_tokens: int


class ResponsePart(ResponseSchema):
    type: Literal["output_text", "reasoning_text", "summary_text"]
    text: str


class ResponseItem(ResponseSchema):
    id: str
    type: Literal["message", "reasoning", "function_call", "custom_tool_call", "tool_search_call"]
    status: Literal["in_progress", "completed", "incomplete"]
    content: list[ResponsePart] = []
    summary: list[ResponsePart] = []
    encrypted_content: str = ""
    call_id: str = ""
    name: str = ""
    namespace: str = ""
    execution: str = ""
    arguments: str | dict[str, Any] = ""
    input: str = ""


class ResponseObject(ResponseSchema):
    """It also repeats the request's settings."""

    id: str
    object: Literal["response"]
    created_at: int
    model: str
    status: Literal["in_progress", "completed", "incomplete", "failed"]
    error: dict[str, str] | None
    incomplete_details: dict[str, str] | None
    output: list[ResponseItem]
    tools: list[dict[str, Any]]
    store: bool
    usage: ResponseUsage | None = None
    timings: ReplyTimings | None = None
    warnings: list[Notice] = []


class ResponseEvent(ResponseSchema):
    type: str
    sequence_number: int
    response: ResponseObject | None = None
    timings: ReplyTimings | None = None
    output_index: int = 0
    item: ResponseItem | None = None
    item_id: str = ""
    part: ResponsePart | None = None
    delta: str = ""


class DeletedResponse(ResponseSchema):
    id: str
    object: Literal["response"]
    deleted: Literal[True]
