"""The requests in flight, for an operator to see and to cancel. It holds none of their text."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Literal

from backends.protocol import worker_pb2 as pb
from orchestrator.caller import Caller, current_caller
from orchestrator.errors import PodiumError, RequestCancelled
from orchestrator.pool import clock
from orchestrator.pool.lifecycle.model_state import STATUS_SECONDS
from orchestrator.pool.worker.client import Worker
from orchestrator.service.tasks import DRAW, SPEAK

log = logging.getLogger("podium.service")

RequestState = Literal["queued", "reading", "generating"]

REPEAT_MARK = "~"  # no client can put it in an id


@dataclass(frozen=True)
class PromptProgress:
    tokens: int
    read_tokens: int  # with those that were cached
    tokens_per_second: float  # of those that were not


@dataclass(frozen=True)
class RequestStatus:
    id: str
    key: str | None  # its name
    model: str
    kind: str
    age_seconds: float
    state: RequestState
    waiting_for: Literal["load", "turn"] | None  # while it is queued
    prompt: PromptProgress | None  # while it is reading, if its worker tells
    generated_tokens: int


@dataclass(eq=False)
class RequestInFlight:
    id: str
    caller: Caller
    model: str
    kind: str
    task: asyncio.Task[object]
    started: float = field(default_factory=clock.now)
    worker: Worker | None = None
    num_tokens: int = 0
    cancellation: str = ""  # what its client is told

    def cancel(self, message: str) -> None:
        if not self.cancellation:
            self.cancellation = message
            self.task.cancel()
            log.info("%s: the request %s was cancelled", self.model, self.id)


class RequestsInFlight:
    def __init__(self, is_serving: Callable[[str], bool]) -> None:
        self._is_serving = is_serving
        self._requests: dict[str, RequestInFlight] = {}  # oldest first

    @contextmanager
    def track(self, model: str, kind: str) -> Iterator[RequestInFlight]:
        """A cancel interrupts the block, wherever it waits, with RequestCancelled."""
        caller, task = current_caller(), asyncio.current_task()
        assert task is not None
        request = RequestInFlight(self._unique(caller.request_id), caller, model, kind, task)
        self._requests[request.id] = request
        try:
            yield request
        except asyncio.CancelledError:
            if request.cancellation and not task.uncancel():
                raise RequestCancelled(request.cancellation) from None
            raise
        finally:
            del self._requests[request.id]

    def cancel(self, request_id: str) -> bool:
        """False if no request has that id."""
        if request := self._requests.get(request_id):
            request.cancel("The server's operator cancelled this request.")
        return request is not None

    def cancel_all(self, model: str) -> int:
        """Returns how many there were."""
        requests = [request for request in self._requests.values() if request.model == model]
        for request in requests:
            request.cancel(f"The server's operator stopped {model!r}, and cancelled this request.")
        return len(requests)

    async def statuses(self) -> list[RequestStatus]:
        workers = {request.worker for request in self._requests.values()}
        reported: dict[int, list[pb.GenerationProgress]] = {}
        for generations in await asyncio.gather(*map(_progress_in, filter(None, workers))):
            for progress in generations:
                reported.setdefault(progress.serial, []).append(progress)
        return [
            self._status(request, reported.get(request.caller.serial, ()))
            for request in self._requests.values()
        ]

    def _unique(self, request_id: str) -> str:
        """Clients may choose their ids, and a cancel must never hit another's request."""
        unique = request_id or secrets.token_hex(8)
        numbers = count(2)
        while unique in self._requests:
            unique = f"{request_id}{REPEAT_MARK}{next(numbers)}"
        return unique

    def _status(
        self, request: RequestInFlight, reported: Sequence[pb.GenerationProgress]
    ) -> RequestStatus:
        state, prompt = _state_of(request, reported), None
        if state == "reading" and reported:
            furthest = max(reported, key=lambda one: (one.has_turn, one.read_tokens))
            speed = round(furthest.read_tokens_per_second, 1)
            prompt = PromptProgress(furthest.prompt_tokens, furthest.read_tokens, speed)
        is_loaded = request.worker is not None or self._is_serving(request.model)
        return RequestStatus(
            id=request.id,
            key=request.caller.key_name or None,
            model=request.model,
            kind=request.kind,
            age_seconds=round(clock.now() - request.started, 3),
            state=state,
            waiting_for=("turn" if is_loaded else "load") if state == "queued" else None,
            prompt=prompt,
            generated_tokens=request.num_tokens,
        )


def _state_of(request: RequestInFlight, reported: Sequence[pb.GenerationProgress]) -> RequestState:
    """Of a request with several choices, that of the one which is furthest."""
    if request.worker is None or (reported and not any(one.has_turn for one in reported)):
        return "queued"
    if reported:
        return "generating" if any(one.is_generating for one in reported) else "reading"
    return "generating" if request.num_tokens or request.kind in _WRITERS else "reading"


_WRITERS = (SPEAK.name, DRAW.name)


async def _progress_in(worker: Worker) -> Sequence[pb.GenerationProgress]:
    with suppress(PodiumError):  # one that hangs must not hide its requests
        return (await worker.status(STATUS_SECONDS)).generations
    return ()
