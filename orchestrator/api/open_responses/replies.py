"""The event stream in the words of the Responses API."""

import secrets
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import count

from orchestrator.api.common.blocks import Block, BlockWriter, framed
from orchestrator.api.common.replies import Events, JsonEvents, logprob_json
from orchestrator.api.common.timings import timings_json
from orchestrator.api.http.bodies import Json
from orchestrator.api.http.errors import ErrorInfo, error_info
from orchestrator.api.http.responses import StreamResponse
from orchestrator.api.open_responses.context import ResponseContext
from orchestrator.api.open_responses.output import (
    CustomCallItem,
    FunctionCallItem,
    MessageItem,
    OutputItem,
    ReasoningItem,
    ToolSearchCallItem,
)
from orchestrator.api.open_responses.requests import WITH_PACKED_REASONING
from orchestrator.errors import ContextOverflow
from orchestrator.events import (
    CallStarted,
    ChoiceEnded,
    Ended,
    FinishReason,
    Logprob,
    Reasoning,
    Started,
    Text,
    Usage,
)

FAILURE_CODES = {400: "invalid_prompt", 429: "rate_limit_exceeded"}


class ResponseWriter(BlockWriter):
    def __init__(self, exchange: ResponseContext) -> None:
        super().__init__()
        self._exchange = exchange
        self._numbers = count()
        self._announced = False
        self._item: OutputItem = MessageItem()
        self._output: list[Json] = []
        self._reasoning_tokens = 0
        self.reply = exchange.body.repeated_fields() | {
            "id": f"resp_{secrets.token_hex(16)}",
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "tools": exchange.toolbox.echoes,
            "output": self._output,
        }

    def start(self, started: Started) -> JsonEvents:
        return self._announce()

    def open(self, block: Block) -> JsonEvents:
        self._item = item = self._item_for(block.first)
        added = self._opened_item()
        yield self._event("output_item.added", output_index=len(self._output), item=added)
        yield from self._in_item(item.opening())

    def grow(self, block: Block, text: str) -> JsonEvents:
        self._reasoning_tokens += isinstance(block.first, Reasoning)
        return self._in_item(self._item.delta(text))

    def weigh(self, block: Block, logprob: Logprob) -> JsonEvents:
        if isinstance(self._item, MessageItem):
            yield from self._in_item(self._item.weighed([logprob_json(logprob.chance)]))

    def close(self, block: Block) -> JsonEvents:
        item, text, status = self._item, block.text, "incomplete" if block.is_cut else "completed"
        yield from self._in_item(item.closing(text))
        done = {"id": item.id, "status": status, **item.fields(text)}
        yield self._event("output_item.done", output_index=len(self._output), item=done)
        self._output.append(done)

    def end(self, choice: ChoiceEnded, ended: Ended) -> JsonEvents:
        self.reply |= {"usage": self._usage(ended.usage), "warnings": ended.notices}
        self.reply["timings"] = timings = timings_json(ended)
        if choice.reason == FinishReason.LENGTH:
            details = {"reason": "max_output_tokens"}
            self.reply |= {"status": "incomplete", "incomplete_details": details}
        else:
            self.reply |= {"status": "completed", "completed_at": int(time.time())}
        self._exchange.keep(self.reply)  # before the client hears of it, and names it
        # llama-server gives them beside the response.
        yield self._event(self.reply["status"], response=self.reply, timings=timings)

    def keep_alive(self, block: Block | None) -> JsonEvents:
        if block and (deltas := list(self._in_item(self._item.empty_delta()))):
            yield from deltas
        elif self._announced:
            # A client may replace its copy of the response with this one, open item and all.
            output = [*self._output, self._opened_item()] if block else self._output
            yield self._event("in_progress", response=self.reply | {"output": output})
        else:
            yield from self._announce()

    def fail(self, fault: ErrorInfo) -> JsonEvents:
        """The SDKs raise at an event that has an `error`, and Codex reads `response.failed`."""
        yield from self._announce()
        self._has_ended = True
        told = {"code": fault.code, "message": fault.message, "param": fault.param}
        number = next(self._numbers)
        nested = told | {"type": "invalid_request_error" if fault.status < 500 else "server_error"}
        yield {"type": "error", "sequence_number": number, **told, "error": nested}
        # Codex compacts its history at this code, though OpenAI's schema does not list it.
        overflows = fault.code == ContextOverflow.code
        code = fault.code if overflows else FAILURE_CODES.get(fault.status, "server_error")
        self.reply |= {"status": "failed", "error": {"code": code, "message": fault.message}}
        yield self._event("failed", response=self.reply)

    def _announce(self) -> JsonEvents:
        if not self._announced:
            self._announced = True
            for kind in ("created", "in_progress"):
                yield self._event(kind, response=self.reply | {"output": []})

    def _opened_item(self) -> Json:
        return {"id": self._item.id, "status": "in_progress", **self._item.fields(None)}

    def _item_for(self, first: Text | Reasoning | CallStarted) -> OutputItem:
        body = self._exchange.body
        match first:
            case Text():
                return MessageItem()
            case Reasoning():
                packed = WITH_PACKED_REASONING in body.include
                return ReasoningItem(as_summary=bool(body.reasoning.summary), packed=packed)
            case CallStarted():
                origin = self._exchange.toolbox.origin_of(first.name)
                if origin.is_search:
                    return ToolSearchCallItem(first.id)
                return (CustomCallItem if origin.is_custom else FunctionCallItem)(first.id, origin)

    def _in_item(self, events: JsonEvents) -> JsonEvents:
        place = {"item_id": self._item.id, "output_index": len(self._output)}
        for event in events:
            yield self._event(event.pop("type"), **place, **event)

    def _event(self, kind: str, **fields: object) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}

    def _usage(self, usage: Usage) -> Json:
        return {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": self._reasoning_tokens},
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        }


class ResponseEventStream(StreamResponse):
    """Once it is open, a failure is told in numbered events like everything else."""

    def __init__(self, writer: ResponseWriter, events: Events, keep_alive_seconds: float) -> None:
        super().__init__(self._chunks_or_failure(writer, events), keep_alive_seconds, writer.ping)

    async def _chunks_or_failure(
        self, writer: ResponseWriter, events: Events
    ) -> AsyncGenerator[bytes]:
        try:
            async with aclosing(writer.chunks(events)) as chunks:
                async for chunk in chunks:
                    yield chunk
        except Exception as error:
            if not self._opened:
                raise
            yield framed(list(writer.fail(error_info(error))))
