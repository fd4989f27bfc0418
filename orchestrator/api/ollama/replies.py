"""The event stream as Ollama's frames, line by line or collected."""

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from datetime import UTC, datetime

from pydantic_core import from_json, to_json

from orchestrator.api.common.replies import Events, logprob_json
from orchestrator.api.http.bodies import Json
from orchestrator.api.http.encoding import EncodedArray
from orchestrator.api.http.responses import json_line
from orchestrator.events import (
    CallStarted,
    CallText,
    ChoiceEnded,
    Ended,
    Event,
    FinishReason,
    Logprob,
    Reasoning,
    Started,
    Text,
)


def nanoseconds(seconds: float) -> int:
    """Never 0, since clients divide by it."""
    return max(1, round(seconds * 1e9))


class FrameWriter(ABC):
    """What /api/chat and /api/generate share: all but the place of the text in a frame."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._arrived_at = self._started_at = time.monotonic()
        self._call: CallStarted | None = None
        self._arguments: list[str] = []
        self._reason = FinishReason.STOP
        self._has_ended = False

    @abstractmethod
    def said(self, text: str = "", thinking: str = "", calls: list[Json] | None = None) -> Json:
        """The fields of a frame that hold what the model wrote."""

    def last_frame(self, **fields: object) -> Json:
        return self._head() | self.said() | {"done": True} | fields

    def ping(self) -> bytes:
        """A frame that adds no text. JSON lines have no comments, and clients fail on a blank."""
        return b"" if self._has_ended else json_line(self._head() | self.said())

    async def whole(self, stream: Events) -> Json:
        texts, thoughts, logprobs, ending = [], [], EncodedArray(), {}
        calls: list[Json] = []
        async with aclosing(stream):
            async for events in stream:
                for event in events:
                    if isinstance(event, Text):
                        texts.append(event.text)
                    elif isinstance(event, Reasoning):
                        thoughts.append(event.text)
                    elif isinstance(event, Logprob):
                        logprobs.append(logprob_json(event.chance))
                    elif isinstance(event, Ended):
                        ending = self._ending(event)
                    else:
                        calls += self._finished_calls(event)
        reply = self.last_frame(**ending) | self.said("".join(texts), "".join(thoughts), calls)
        return reply | {"logprobs": logprobs} if logprobs.encoded else reply

    async def chunks(self, stream: Events) -> AsyncGenerator[bytes]:
        async with aclosing(stream):
            async for events in stream:
                if frames := self._frames(events):
                    yield b"\n".join(map(to_json, frames)) + b"\n"

    def _frames(self, events: list[Event]) -> list[Json]:
        head = self._head()
        frames: list[Json] = []
        for event in events:
            if isinstance(event, Text):
                frames.append(head | self.said(event.text))
            elif isinstance(event, Reasoning):
                frames.append(head | self.said(thinking=event.text))
            elif isinstance(event, Logprob):
                frames = frames or [head | self.said()]
                frames[-1].setdefault("logprobs", []).append(logprob_json(event.chance))
            elif isinstance(event, Ended):
                frames.append(self.last_frame(**self._ending(event)))
            elif calls := list(self._finished_calls(event)):
                frames.append(head | self.said(calls=calls))
        return frames

    def _head(self) -> Json:
        return {"model": self._model, "created_at": datetime.now(UTC), "done": False}

    def _finished_calls(
        self, event: Started | CallStarted | CallText | ChoiceEnded
    ) -> Iterator[Json]:
        if isinstance(event, Started):
            self._started_at = time.monotonic()
        elif isinstance(event, CallText):
            self._arguments.append(event.text)
        elif isinstance(event, CallStarted):
            yield from self._whole_call("".join(self._arguments) or "{}")
            self._call, self._arguments = event, []
        else:
            self._reason = event.reason
            if_empty = "{}" if event.reason is FinishReason.TOOL_CALLS else ""
            yield from self._whole_call("".join(self._arguments) or if_empty)

    def _whole_call(self, text: str) -> Iterator[Json]:
        """Clients run any call that they get, so one that was cut short is only a warning."""
        try:
            arguments = from_json(text, allow_inf_nan=False)
        except ValueError:
            return
        if (call := self._call) and isinstance(arguments, dict):
            function = {"index": call.index, "name": call.name, "arguments": arguments}
            yield {"id": call.id, "function": function}

    def _ending(self, ended: Ended) -> Json:
        self._has_ended = True
        return {
            "done_reason": "length" if self._reason is FinishReason.LENGTH else "stop",
            **({"context": ended.tokens} if ended.tokens else {}),
            "total_duration": nanoseconds(time.monotonic() - self._arrived_at),
            "load_duration": nanoseconds(self._started_at - self._arrived_at),
            "prompt_eval_count": ended.usage.prompt_tokens,
            "prompt_eval_duration": nanoseconds(ended.timings.prompt_seconds),
            "eval_count": ended.usage.completion_tokens,
            "eval_duration": nanoseconds(ended.timings.reply_seconds),
            "warnings": ended.notices,
        }


class ChatFrameWriter(FrameWriter):
    def said(self, text: str = "", thinking: str = "", calls: list[Json] | None = None) -> Json:
        message: Json = {"role": "assistant", "content": text}
        if thinking:
            message["thinking"] = thinking
        if calls:
            message["tool_calls"] = calls
        return {"message": message}


class GenerateFrameWriter(FrameWriter):
    def said(self, text: str = "", thinking: str = "", calls: list[Json] | None = None) -> Json:
        return {"response": text, "thinking": thinking} if thinking else {"response": text}
