"""Lets requests take turns at the model, one forward pass each."""

import logging
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import WorkerError
from backends.text.candidates import Logits
from backends.text.generation import Generation

log = logging.getLogger(__name__)


class Decoder(Protocol):
    """One request's state in the model."""

    num_cached_tokens: int

    def evaluate(self, tokens: list[int]) -> Logits | None:
        """Read on in the prompt and reply. Gives logits once it has read them all."""


class Running(NamedTuple):
    generation: Generation
    decoder: Decoder


class TurnTakingEngine:
    def __init__(self, new_decoder: Callable[[Generation], Decoder], parallel: int) -> None:
        self._new_decoder = new_decoder
        self._parallel = parallel
        self._waiting: deque[Generation] = deque()
        self._running: deque[Running] = deque()

    def add(self, generation: Generation) -> None:
        self._waiting.append(generation)

    def has_work(self) -> bool:
        return bool(self._waiting or self._running)

    def step(self) -> list[Generation]:
        self._drop_what_is_over()
        self._admit()
        if not self._running:
            return []
        generation, decoder = self._running[0]
        self._running.rotate(-1)
        try:
            if (logits := decoder.evaluate(generation.tokens)) is None:
                generation.timing.note_read(decoder.num_cached_tokens)
                return []
            generation.advance(logits)
        except Exception as error:
            # Requests share only the weights, so the others are unharmed.
            log.exception("A request failed")
            generation.outcome = WorkerError(
                f"The model failed after {len(generation.tokens)} tokens. If memory ran out, "
                f"lower parallel or context_size. {type(error).__name__}: {error}",
                keys=["parallel", "context_size"],
            )
        self._drop_what_is_over()
        return [generation]

    def status(self) -> pb.StatusReply:
        running = list(self._running)  # the compute thread may change it meanwhile
        return pb.StatusReply(
            running=len(running),
            waiting=len(self._waiting),
            cached_tokens=sum(decoder.num_cached_tokens for _, decoder in running),
        )

    def _drop_what_is_over(self) -> None:
        self._waiting = deque(generation for generation in self._waiting if not generation.over)
        self._running = deque(entry for entry in self._running if not entry.generation.over)

    def _admit(self) -> None:
        while self._waiting and len(self._running) < self._parallel:
            generation = self._waiting.popleft()
            generation.num_cached_tokens = 0
            generation.timing.note_start(time.monotonic())
            self._running.append(Running(generation, self._new_decoder(generation)))
