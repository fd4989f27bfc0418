"""The per-request figures that go to the log and the metrics: model, tokens, timing and error.

A route that generates text passes its events through `observed(model, service.answer(request))`.
Any other calls `note_model`.
"""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import dataclass, field

from orchestrator.errors import ContextOverflow, PodiumError
from orchestrator.events import CacheAccount, Ended, Event, Started, Usage


@dataclass
class RequestRecord:
    id: str
    started: float = field(default_factory=time.monotonic)
    status: int | None = None
    answered: bool = False
    model: str | None = None
    first_token_seconds: float | None = None
    usage: Usage | None = None
    cache: tuple[CacheAccount, ...] = ()
    error: str | None = None
    overflow: ContextOverflow | None = None

    def note_failure(self, error: Exception) -> None:
        self.error = error.code if isinstance(error, PodiumError) else PodiumError.code
        self.overflow = error if isinstance(error, ContextOverflow) else None


current_record: ContextVar[RequestRecord] = ContextVar("request_record")


def note_model(model: str, prompt_tokens: int = 0) -> None:
    """Records the model of a request that has no event stream."""
    if record := current_record.get(None):
        record.model = model
        record.usage = Usage(prompt_tokens, 0, 0) if prompt_tokens else None


def note_failure(error: Exception) -> None:
    """Records the error that ended the request, even if its HTTP status was already sent."""
    if record := current_record.get(None):
        record.note_failure(error)


def observed(model: str, events: AsyncGenerator[list[Event]]) -> AsyncGenerator[list[Event]]:
    """Passes the events on, and records their timing and usage for the current request."""
    if (record := current_record.get(None)) is None:
        return events
    record.model = model
    return _recording(record, events)


async def _recording(
    record: RequestRecord, events: AsyncGenerator[list[Event]]
) -> AsyncGenerator[list[Event]]:
    try:
        async with aclosing(events):
            async for batch in events:
                last = batch[-1]
                if record.first_token_seconds is None and not isinstance(last, Started):
                    record.first_token_seconds = time.monotonic() - record.started
                if isinstance(last, Ended):
                    record.usage, record.cache = last.usage, last.cache
                yield batch
    except Exception as error:
        record.note_failure(error)
        raise
