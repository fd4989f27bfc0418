"""The replies of OpenAI's routes, for the OpenAPI document. `replies.py` writes them."""

from typing import Literal

from orchestrator.api.openapi import Documented
from orchestrator.notice import Notice

Reason = Literal["stop", "length", "tool_calls", "function_call"]


class PromptTokensDetails(Documented):
    cached_tokens: int


class TokenUsage(Documented):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptTokensDetails


class TokenLogprob(Documented):
    token: str
    logprob: float
    bytes: list[int]


class ChosenLogprob(TokenLogprob):
    top_logprobs: list[TokenLogprob]


class ChatLogprobs(Documented):
    content: list[ChosenLogprob]


class CompletionLogprobs(Documented):
    tokens: list[str]
    token_logprobs: list[float]
    top_logprobs: list[dict[str, float]]
    text_offset: list[int]


class CalledFunction(Documented):
    name: str = ""
    arguments: str


class ReplyCall(Documented):
    index: int = 0
    id: str = ""
    type: Literal["function"] = "function"
    function: CalledFunction


class ReplyMessage(Documented):
    """In a stream, only what is new."""

    role: Literal["assistant"] = "assistant"
    content: str | None = None
    reasoning_content: str = ""
    reasoning: str = ""
    tool_calls: list[ReplyCall] = []
    function_call: CalledFunction | None = None


class ChatChoice(Documented):
    index: int
    message: ReplyMessage
    logprobs: ChatLogprobs | None
    finish_reason: Reason
    stopped_by: str | None = None


class ChatDelta(Documented):
    index: int
    delta: ReplyMessage
    logprobs: ChatLogprobs | None
    finish_reason: Reason | None
    stopped_by: str | None = None


class CompletionChoice(Documented):
    index: int
    text: str
    logprobs: CompletionLogprobs | None
    finish_reason: Reason | None
    stopped_by: str | None = None


class _Reply(Documented):
    id: str
    created: int
    model: str
    usage: TokenUsage | None = None
    warnings: list[Notice] = []


class ChatCompletion(_Reply):
    object: Literal["chat.completion"]
    choices: list[ChatChoice]


class ChatChunk(_Reply):
    object: Literal["chat.completion.chunk"]
    choices: list[ChatDelta]


class Completion(_Reply):
    object: Literal["text_completion"]
    choices: list[CompletionChoice]


class ModelCard(Documented):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    description: str
    context_length: int | None
    context_reason: str | None = None
    capabilities: list[str] | None
    memory_bytes: int | None
    alias_of: str | None


class ModelList(Documented):
    object: Literal["list"]
    data: list[ModelCard]
