"""The event stream in Anthropic's words."""

import secrets

from pydantic_core import to_json

from orchestrator.api.anthropic.requests import MessagesBody
from orchestrator.api.common.blocks import Block, BlockWriter, arguments_object
from orchestrator.api.common.replies import JsonEvents
from orchestrator.api.common.timings import timings_json
from orchestrator.api.http.bodies import Json
from orchestrator.events import (
    CallStarted,
    ChoiceEnded,
    Ended,
    FinishReason,
    Reasoning,
    Started,
    Text,
    Usage,
)

SIGNATURE = "podium"  # clients drop a thinking block that has none; it is never checked
DELTAS = {
    Text: ("text_delta", "text"),
    Reasoning: ("thinking_delta", "thinking"),
    CallStarted: ("input_json_delta", "partial_json"),
}


class MessageWriter(BlockWriter):
    def __init__(self, body: MessagesBody) -> None:
        super().__init__()
        self._body = body
        self._eager = {
            tool.name for tool in body.tools if tool.eager_input_streaming or tool.strict
        }
        self._content: list[Json] = []
        self.reply = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": body.model,
            "content": self._content,
            "stop_reason": None,
            "stop_sequence": None,
        }

    def start(self, started: Started) -> JsonEvents:
        # How much of the prompt is cached is known only later, and message_delta corrects it.
        usage = _usage(Usage(started.prompt_tokens, cached_tokens=0, completion_tokens=0))
        yield {"type": "message_start", "message": self.reply | {"content": [], "usage": usage}}

    def open(self, block: Block) -> JsonEvents:
        yield self._about_block("start", content_block=_content(block))

    def grow(self, block: Block, text: str) -> JsonEvents:
        if not self._waits(block):
            yield self._delta(block, text)

    def close(self, block: Block) -> JsonEvents:
        content = _content(block)
        if isinstance(block.first, Reasoning):
            signed = {"signature": SIGNATURE}
            content |= signed
            yield self._about_block("delta", delta={"type": "signature_delta", **signed})
        elif self._waits(block):
            yield self._delta(block, to_json(content["input"]).decode())
        yield self._about_block("stop")
        self._content.append(content)

    def end(self, choice: ChoiceEnded, ended: Ended) -> JsonEvents:
        reason = self._reason(choice, ended.usage)
        matched = choice.stopped_by if reason == "stop_sequence" else None
        delta = {"stop_reason": reason, "stop_sequence": matched}
        ending = {
            "usage": _usage(ended.usage),
            "timings": timings_json(ended),
            "warnings": ended.notices,
        }
        self.reply |= delta | ending
        yield {"type": "message_delta", "delta": delta, **ending}
        yield {"type": "message_stop"}

    def keep_alive(self, block: Block | None) -> JsonEvents:
        yield {"type": "ping"}

    def _reason(self, choice: ChoiceEnded, usage: Usage) -> str:
        if choice.reason == FinishReason.LENGTH:
            used_up = usage.completion_tokens >= self._body.max_tokens
            return "max_tokens" if used_up else "model_context_window_exceeded"
        if choice.reason == FinishReason.TOOL_CALLS:
            return "tool_use"
        was_asked_for = choice.stopped_by and choice.stopped_by in self._body.stop_sequences
        return "stop_sequence" if was_asked_for else "end_turn"

    def _waits(self, block: Block) -> bool:
        """The SDKs fail on arguments that turn out not to be JSON, and lose the whole message."""
        return isinstance(block.first, CallStarted) and block.first.name not in self._eager

    def _delta(self, block: Block, text: str) -> Json:
        kind, key = DELTAS[type(block.first)]
        return self._about_block("delta", delta={"type": kind, key: text})

    def _about_block(self, what: str, **fields: Json) -> Json:
        return {"type": f"content_block_{what}", "index": len(self._content), **fields}


def _content(block: Block) -> Json:
    match block.first:
        case Text():
            return {"type": "text", "text": block.text}
        case Reasoning():
            return {"type": "thinking", "thinking": block.text, "signature": ""}
        case CallStarted(id=identifier, name=name):
            given = arguments_object(block.text)
            return {"type": "tool_use", "id": identifier, "name": name, "input": given}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
    }
