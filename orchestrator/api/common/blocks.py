"""The event stream as blocks that open, grow and close, as Responses and Messages both tell it."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field

from pydantic_core import from_json

from orchestrator.api.common.replies import Events, JsonEvents
from orchestrator.api.http.bodies import Json
from orchestrator.api.http.responses import server_sent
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


@dataclass
class Block:
    """A stretch of text, a stretch of reasoning, or one call."""

    first: Text | Reasoning | CallStarted
    pieces: list[str] = field(default_factory=list)
    is_cut: bool = False

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class BlockWriter(ABC):
    """One reply. Its methods yield the dialect's events, and build `reply` as they go."""

    reply: Json

    def __init__(self) -> None:
        self._block: Block | None = None
        self._choice_ended: ChoiceEnded | None = None
        self._has_ended = False

    @abstractmethod
    def start(self, started: Started) -> JsonEvents: ...

    @abstractmethod
    def open(self, block: Block) -> JsonEvents: ...

    @abstractmethod
    def grow(self, block: Block, text: str) -> JsonEvents: ...

    @abstractmethod
    def close(self, block: Block) -> JsonEvents: ...

    @abstractmethod
    def end(self, choice: ChoiceEnded, ended: Ended) -> JsonEvents: ...

    def weigh(self, block: Block, logprob: Logprob) -> JsonEvents:
        """Only a dialect that can ask for log-probabilities gets any."""
        return iter(())

    def keep_alive(self, block: Block | None) -> JsonEvents:
        """Events that add nothing to the reply, for a client whose idle timer ignores comments."""
        return iter(())

    def ping(self) -> bytes:
        return b"" if self._has_ended else framed(list(self.keep_alive(self._block)))

    async def whole(self, stream: Events) -> Json:
        async with aclosing(stream):
            async for events in stream:
                self._translate_all(events)
        return self.reply

    async def chunks(self, stream: Events) -> AsyncGenerator[bytes]:
        async with aclosing(stream):
            async for events in stream:
                if translated := self._translate_all(events):
                    yield framed(translated)

    def _translate_all(self, events: list[Event]) -> list[Json]:
        return [item for event in events for item in self._translate(event)]

    def _translate(self, event: Event) -> JsonEvents:
        block = self._block
        match event:
            case Started():
                yield from self.start(event)
            case CallStarted():
                yield from self._switch_block(Block(event))
            case Text() | Reasoning() if not (block and type(block.first) is type(event)):
                yield from self._switch_block(Block(event))
                yield from self._translate(event)
            case Text() | Reasoning() | CallText() if block:
                block.pieces.append(event.text)
                yield from self.grow(block, event.text)
            case Logprob() if block:
                yield from self.weigh(block, event)
            case ChoiceEnded():
                self._choice_ended = event
                if block and isinstance(block.first, CallStarted):
                    block.is_cut = event.reason != FinishReason.TOOL_CALLS
                elif block:
                    block.is_cut = event.reason == FinishReason.LENGTH
                yield from self._switch_block(None)
            case Ended():
                assert self._choice_ended
                self._has_ended = True
                yield from self.end(self._choice_ended, event)

    def _switch_block(self, block: Block | None) -> JsonEvents:
        if self._block:
            yield from self.close(self._block)
        self._block = block
        if block:
            yield from self.open(block)


def arguments_object(arguments: str) -> Json:
    """Of a call that was cut short, the arguments that are whole, as the SDKs make of a stream."""
    try:
        parsed = from_json(arguments or "{}", allow_inf_nan=False, allow_partial=True)
    except ValueError:
        parsed = None
    return parsed if isinstance(parsed, dict) else {"arguments": arguments}


def framed(events: list[Json]) -> bytes:
    return b"".join(server_sent(event, event["type"]) for event in events)
