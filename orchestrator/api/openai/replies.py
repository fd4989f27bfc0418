"""The event stream in OpenAI's words, chunk by chunk or collected."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import ClassVar

from orchestrator.api.common.replies import Events
from orchestrator.api.common.timings import timings_json
from orchestrator.api.http.bodies import Json
from orchestrator.api.http.encoding import EncodedArray
from orchestrator.api.http.responses import server_sent
from orchestrator.events import (
    ChoiceEnded,
    Ended,
    FinishReason,
    Logprob,
    Part,
    Started,
    Usage,
)

DONE = b"data: [DONE]\n\n"


class ChunkWriter(ABC):
    """What chat completions and completions share: all but the shape of a choice."""

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, model: str) -> None:
        identifier = self.id_prefix + secrets.token_hex(12)
        self._head = {"id": identifier, "created": int(time.time()), "model": model}

    @abstractmethod
    def opening(self) -> Json | None:
        """What a choice's stream starts with, if anything."""

    @abstractmethod
    def delta(self, part: Part | None) -> Json:
        """The fields of a chunk's choice for that part, or for no text at all."""

    @abstractmethod
    def collected(self, parts: list[Part]) -> Json: ...

    @abstractmethod
    def logprobs(self, entries: list[Logprob]) -> Json: ...

    def reason(self, reason: FinishReason) -> str:
        return reason

    def _closing(self, ended: ChoiceEnded, fields: Json, include_stopped_by: bool) -> Json:
        choice = _choice(ended.choice, fields, self.reason(ended.reason))
        return choice | {"stopped_by": ended.stopped_by} if include_stopped_by else choice

    async def whole(self, stream: Events, *, include_stopped_by: bool = False) -> Json:
        parts: list[list[Part]] = []
        logprobs: dict[int, Json] = {}
        ends: dict[int, ChoiceEnded] = {}
        ending: Json = {}
        async with aclosing(stream):
            async for events in stream:
                for event in events:
                    if isinstance(event, Started):
                        parts = [[] for _ in range(event.num_choices)]
                        ending |= _explanation(event)
                    elif isinstance(event, ChoiceEnded):
                        ends[event.choice] = event
                    elif isinstance(event, Ended):
                        ending |= {"usage": _usage(event.usage), **_report(event)}
                    elif isinstance(event, Logprob):
                        _gather(logprobs.setdefault(event.choice, {}), self.logprobs([event]))
                    else:
                        parts[event.choice].append(event)
        choices = [
            self._closing(ends[n], self.collected(own), include_stopped_by)
            for n, own in enumerate(parts)
        ]
        for index, own_logprobs in logprobs.items():
            choices[index]["logprobs"] = own_logprobs
        return {**self._head, "object": self.whole_object, "choices": choices, **ending}

    async def chunks(
        self, stream: Events, *, include_usage: bool, include_stopped_by: bool = False
    ) -> AsyncGenerator[bytes]:
        head: Json = {**self._head, "object": self.chunk_object}
        if include_usage:
            head["usage"] = None
        num_open = 0
        last: Json = {}
        async with aclosing(stream):
            async for events in stream:
                chunks: list[Json] = []
                for event in events:
                    if isinstance(event, Started):
                        num_open = event.num_choices
                        if opening := self.opening():
                            chunks += [{"choices": [_choice(n, opening)]} for n in range(num_open)]
                        if explanation := _explanation(event):
                            chunks.append({"choices": [_choice(0, self.delta(None))]} | explanation)
                    elif isinstance(event, ChoiceEnded):
                        num_open -= 1
                        closing = self._closing(event, self.delta(None), include_stopped_by)
                        last = {"choices": [closing]}
                        # Clients read choices[0] of every chunk unless they asked for usage, so
                        # the warnings ride on the last choice's end.
                        if num_open or include_usage:
                            chunks.append(last)
                    elif isinstance(event, Ended):
                        if include_usage:
                            last = {"choices": [], "usage": _usage(event.usage)}
                        chunks.append(last | _report(event))
                    else:
                        self._add_part(chunks, event)
                yield b"".join(server_sent(head | chunk) for chunk in chunks)
        yield DONE

    def _add_part(self, chunks: list[Json], part: Part) -> None:
        if not isinstance(part, Logprob):
            chunks.append({"choices": [_choice(part.choice, self.delta(part))]})
            return
        latest = chunks[-1]["choices"][0] if chunks else None
        if not latest or latest["index"] != part.choice or latest["logprobs"]:
            latest = _choice(part.choice, self.delta(None))
            chunks.append({"choices": [latest]})
        latest["logprobs"] = self.logprobs([part])


def _gather(gathered: Json, more: Json) -> None:
    """Adds one token's log-probabilities to the arrays of those before it."""
    for name, value in more.items():
        if not isinstance(value, list):
            gathered[name] = value
            continue
        for item in value:
            gathered.setdefault(name, EncodedArray()).append(item)


def _choice(index: int, fields: Json, finish_reason: str | None = None) -> Json:
    return {"index": index, "logprobs": None, **fields, "finish_reason": finish_reason}


def _explanation(started: Started) -> Json:
    return {"explanation": started.explanation} if started.explanation else {}


def _report(ended: Ended) -> Json:
    report: Json = {"timings": timings_json(ended), "warnings": ended.notices}
    if ended.removals is not None:
        report |= {"removed": ended.removals, "cache": next(iter(ended.cache), None)}
    return report


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }
