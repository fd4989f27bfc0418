"""Lets requests take turns at the model, one forward pass each."""

import logging
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Protocol

from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import WorkerError
from backends.skeleton.shares import Balances, shares_of
from backends.text.batching.costs import CPU_COST, StepCost
from backends.text.batching.slot_sharing import SHORT_WORK, SlotSharing, first_of_each_request
from backends.text.candidates import Logits
from backends.text.generation import Generation, pause_unless_ready

log = logging.getLogger(__name__)

MOST_TRIED = 4  # of the waiting requests, in each step, for a slot that another holds


class Decoder(Protocol):
    """One request's state in the model."""

    num_cached_tokens: int

    def evaluate(self, tokens: list[int]) -> Logits | None:
        """Read on in the prompt and reply. Gives logits once it has read them all."""


class TurnTakingEngine:
    def __init__(
        self,
        new_decoder: Callable[[Generation], Decoder],
        parallel: int,
        cost: StepCost = CPU_COST,
        chunk_tokens: int = sys.maxsize,
        context_size: int = 0,
    ) -> None:
        """`chunk_tokens` is the most that a decoder reads at a time.

        A request that is set aside keeps its cache in what the slots leave of their `context_size`.
        """
        self._new_decoder = new_decoder
        self._parallel = parallel
        self._cost = cost
        self._chunk_tokens = chunk_tokens
        self._waiting: deque[Generation] = deque()
        self._running: dict[Generation, Decoder] = {}  # the least recently served first
        self._parked: dict[Generation, Decoder] = {}  # of those that were set aside
        self._capacity = parallel * context_size
        self._slot_sharing = SlotSharing(cost)
        self._balances = Balances()

    def add(self, generation: Generation) -> None:
        self._waiting.append(generation)

    def has_work(self) -> bool:
        return bool(self._waiting or self._running)

    def step(self) -> list[Generation]:
        self._drop_what_is_over()
        self._admit()
        while self._parked and self._num_free() < 0:
            self._parked.popitem()
        pause_unless_ready(self._running)
        if not (ready := [generation for generation in self._running if generation.is_ready()]):
            return []
        generation = self._take_turn(ready)
        decoder = self._running[generation] = self._running.pop(generation)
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
        decoders = list(self._running.values())  # the compute thread may change it meanwhile
        return pb.StatusReply(
            running=len(decoders),
            waiting=len(self._waiting),
            cached_tokens=sum(decoder.num_cached_tokens for decoder in decoders),
        )

    def _drop_what_is_over(self) -> None:
        self._waiting = deque(generation for generation in self._waiting if not generation.over)
        self._running = {one: own for one, own in self._running.items() if not one.over}
        self._parked = {one: own for one, own in self._parked.items() if not one.over}

    def _num_free(self) -> int:
        """How many more tokens the caches may hold."""
        parked = sum(decoder.num_cached_tokens for decoder in self._parked.values())
        return self._capacity - parked - sum(len(one.tokens) for one in self._running)

    def _take_turn(self, ready: list[Generation]) -> Generation:
        shares = shares_of(generation.owner for generation in ready)
        sizes = {
            one: min(len(one.tokens) - decoder.num_cached_tokens, self._chunk_tokens)
            for one, decoder in self._running.items()
        }

        def time_to_earn(one: Generation) -> float:
            cost = self._cost.of(sizes[one])
            return self._balances.time_to_earn(one.owner, shares[one.owner], cost)

        # A request's own choices go in turn, or its short steps would starve its long ones.
        chosen = min(first_of_each_request(ready), key=time_to_earn)
        self._balances.settle(shares, {chosen.owner: self._cost.of(sizes[chosen])})
        self._slot_sharing.note_step({chosen: sizes[chosen]})
        return chosen

    def _admit(self) -> None:
        while generation := self._next_to_admit():
            self._waiting.remove(generation)
            self._slot_sharing.note_admitted(generation)
            generation.num_cached_tokens = 0
            generation.timing.note_start(time.monotonic())
            decoder = self._parked.pop(generation, None) or self._new_decoder(generation)
            self._running[generation] = decoder

    def _next_to_admit(self) -> Generation | None:
        """Makes room for it."""
        sharing = self._slot_sharing
        line = sharing.line(self._waiting, self._running)
        if not line or len(self._running) < self._parallel:
            return line[0] if line else None
        evaluated = {one: decoder.num_cached_tokens for one, decoder in self._running.items()}
        is_first = not any(map(sharing.was_set_aside, self._waiting))
        for waiter in line[:MOST_TRIED]:
            may_park = waiter in self._parked or (
                len(self._parked) < self._parallel
                and len(waiter.tokens) + min(waiter.num_tokens_left, SHORT_WORK) <= self._num_free()
            )
            lost = dict.fromkeys(evaluated, 0) if may_park else evaluated
            for holder in sharing.yielding_to(
                waiter, evaluated, lost.__getitem__, is_first=is_first
            ):
                decoder = self._running.pop(holder)
                if may_park:
                    self._parked[holder] = decoder
                holder.timing.has_turn = False
                sharing.note_set_aside(holder, evaluated[holder])
                self._waiting.appendleft(holder)
                return waiter
        return None
