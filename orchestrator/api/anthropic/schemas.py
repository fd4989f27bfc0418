"""The replies of Anthropic's routes, for the OpenAPI document. `replies.py` writes them."""

from typing import Any, Literal

from orchestrator.api.common.timings import ReplyTimings
from orchestrator.api.http.openapi import ResponseSchema
from orchestrator.notice import Notice

StopReason = Literal[
    "end_turn", "stop_sequence", "tool_use", "max_tokens", "model_context_window_exceeded"
]


class MessageUsage(ResponseSchema):
    input_tokens: int
    cache_read_input_tokens: int
    cache_creation_input_tokens: int
    output_tokens: int


class MessageBlock(ResponseSchema):
    type: Literal["text", "thinking", "tool_use"]
    text: str = ""
    thinking: str = ""
    signature: str = ""
    id: str = ""
    name: str = ""
    input: dict[str, Any] = {}


class MessageObject(ResponseSchema):
    id: str
    type: Literal["message"]
    role: Literal["assistant"]
    model: str
    content: list[MessageBlock]
    stop_reason: StopReason | None
    stop_sequence: str | None
    usage: MessageUsage
    timings: ReplyTimings | None = None
    warnings: list[Notice] = []


class MessageEvent(ResponseSchema):
    type: str
    message: MessageObject | None = None
    index: int = 0
    content_block: MessageBlock | None = None
    delta: dict[str, str | None] = {}
    usage: MessageUsage | None = None
    timings: ReplyTimings | None = None
    warnings: list[Notice] = []


class TokenCount(ResponseSchema):
    input_tokens: int
    warnings: list[Notice]
