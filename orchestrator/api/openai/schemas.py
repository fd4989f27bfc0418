"""The replies of OpenAI's routes, for the OpenAPI document. `replies.py` writes them."""

from typing import Literal

from orchestrator.api.common.timings import ReplyTimings
from orchestrator.api.http.openapi import ResponseSchema
from orchestrator.events import CacheAccount, Removal
from orchestrator.notice import Notice
from orchestrator.service.text.explanation import Explanation

Reason = Literal["stop", "length", "tool_calls", "function_call"]


class PromptTokensDetails(ResponseSchema):
    cached_tokens: int


class TokenUsage(ResponseSchema):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptTokensDetails


class TokenLogprob(ResponseSchema):
    token: str
    logprob: float
    bytes: list[int]


class ChosenLogprob(TokenLogprob):
    top_logprobs: list[TokenLogprob]


class ChatLogprobs(ResponseSchema):
    content: list[ChosenLogprob]


class CompletionLogprobs(ResponseSchema):
    tokens: list[str]
    token_logprobs: list[float]
    top_logprobs: list[dict[str, float]]
    text_offset: list[int]


class CalledFunction(ResponseSchema):
    name: str = ""
    arguments: str


class ReplyCall(ResponseSchema):
    index: int = 0
    id: str = ""
    type: Literal["function"] = "function"
    function: CalledFunction


class ReplyMessage(ResponseSchema):
    """In a stream, only what is new."""

    role: Literal["assistant"] = "assistant"
    content: str | None = None
    reasoning_content: str = ""
    reasoning: str = ""
    tool_calls: list[ReplyCall] = []
    function_call: CalledFunction | None = None


class ChatChoice(ResponseSchema):
    index: int
    message: ReplyMessage
    logprobs: ChatLogprobs | None
    finish_reason: Reason
    stopped_by: str | None = None


class ChatDelta(ResponseSchema):
    index: int
    delta: ReplyMessage
    logprobs: ChatLogprobs | None
    finish_reason: Reason | None
    stopped_by: str | None = None


class CompletionChoice(ResponseSchema):
    index: int
    text: str
    logprobs: CompletionLogprobs | None
    finish_reason: Reason | None
    stopped_by: str | None = None


class _Reply(ResponseSchema):
    id: str
    created: int
    model: str
    usage: TokenUsage | None = None
    timings: ReplyTimings | None = None
    warnings: list[Notice] = []
    # These three only with `include_explanation`.
    explanation: Explanation | None = None
    cache: CacheAccount | None = None
    removed: list[Removal] = []


class ChatCompletion(_Reply):
    object: Literal["chat.completion"]
    choices: list[ChatChoice]


class ChatChunk(_Reply):
    object: Literal["chat.completion.chunk"]
    choices: list[ChatDelta]


class Completion(_Reply):
    object: Literal["text_completion"]
    choices: list[CompletionChoice]


class ModelCard(ResponseSchema):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    description: str
    context_length: int | None
    context_reason: str | None = None
    capabilities: list[str] | None
    input_modalities: list[str] | None = None
    memory_bytes: int | None
    alias_of: str | None


class ModelList(ResponseSchema):
    object: Literal["list"]
    data: list[ModelCard]
