"""Decides which tokens of which requests each step evaluates. It never touches the model."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from backends.skeleton.errors import OutOfMemory
from backends.text.batching.cache import PrefixCache, PrefixMatch, Slot, common_prefix
from backends.text.generation import Generation

# Cells that each running request is left to grow into, so that a newcomer is not set aside at once.
GROWTH_ROOM = 16
# A prefix of this many tokens is worth waiting for while another request evaluates it.
WORTH_WAITING = 32


@dataclass(frozen=True)
class Chunk:
    generation: Generation
    slot: Slot
    position: int
    tokens: list[int]
    num_logits: int  # wanted after this many of its last tokens; more than one checks a draft


class Growth(Protocol):
    """Enlarges the cache. `memory/growth.py` says what the arguments mean."""

    def offer(self, cache: PrefixCache, running: int, kept: int, num_slots: int) -> bool: ...

    def require(self, cache: PrefixCache, num_tokens: int, *, alone: bool) -> None: ...


# Told of a request that has just got this slot and match, and when taking them began.
OnAdmit = Callable[[Generation, Slot, PrefixMatch, float], None]


class Scheduler:
    """First come, first served: the oldest request always runs, so every request ends."""

    def __init__(
        self,
        cache: PrefixCache,
        parallel: int,
        batch_tokens: int,
        pause_tokens: int | None = None,
        growth: Growth | None = None,
        on_admit: OnAdmit = lambda generation, slot, match, since: None,
    ) -> None:
        """`pause_tokens` is the most of a prompt in a step that an answer is waiting for."""
        self.waiting: deque[Generation] = deque()
        self.running: dict[Generation, Slot] = {}  # oldest first
        self.refused: list[Generation] = []  # failed for lack of memory; the caller empties it
        self._cache = cache
        self._growth = growth
        self._on_admit = on_admit
        # With more, the answering requests could fill every batch and starve an older prompt.
        self._parallel = min(parallel, batch_tokens)
        self._batch_tokens = batch_tokens
        self._pause_tokens = pause_tokens or batch_tokens
        self._is_in_doubt = (
            False  # a request was cancelled or failed since the last integrity check
        )

    def plan(self) -> list[Chunk]:
        self._retire()
        if self._is_in_doubt and not (self.running or self.waiting):
            # A wrong cache would spoil answers. This ends the worker instead, while none waits.
            self.check_integrity()
            self._is_in_doubt = False
        self._grow_for_oldest()
        self._admit()
        self._offer_growth(PrefixMatch(), 0, num_slots=0)
        while True:
            chunks = self._next_chunks()
            if self._cache.make_room(sum(len(chunk.tokens) for chunk in chunks)):
                return chunks
            self._set_aside_newest()

    def spare_room(self, chunks: list[Chunk]) -> int:
        """How many more tokens the planned step can take. Nothing is evicted for a guess."""
        free = self._cache.capacity - self._cache.num_used
        return min(free, self._batch_tokens) - sum(len(chunk.tokens) for chunk in chunks)

    def commit(self, chunk: Chunk, num_wrong: int = 0) -> None:
        """Record an evaluated chunk in the cache, less the rejected draft tokens at its end."""
        self._cache.extend(chunk.slot, chunk.tokens)
        if num_wrong:
            self._cache.truncate(chunk.slot, len(chunk.slot.tokens) - num_wrong)

    def abandon(self, chunks: list[Chunk]) -> None:
        """After a failed evaluation, nothing in these slots can be trusted."""
        self._is_in_doubt = True
        for chunk in chunks:
            self._cache.release(self.running.pop(chunk.generation), keep=False)

    def check_integrity(self) -> None:
        self._cache.check_integrity(self.running.values())
        for generation, slot in self.running.items():
            assert slot.tokens == generation.tokens[: len(slot.tokens)]

    def _retire(self) -> None:
        for generation in [generation for generation in self.running if generation.over]:
            self._is_in_doubt |= generation.outcome is None
            self._cache.release(self.running.pop(generation), keep=True)
        self.waiting = deque(generation for generation in self.waiting if not generation.over)

    def _grow_for_oldest(self) -> None:
        while self._growth and (self.running or self.waiting):
            oldest = next(iter(self.running or self.waiting))
            try:
                self._growth.require(self._cache, len(oldest.tokens), alone=not self.running)
                return
            except OutOfMemory as error:
                if not self.running:
                    oldest.outcome = error
                    self.refused.append(self.waiting.popleft())
                while self.running:  # with no request running, their slots can go as well
                    self._set_aside_newest()

    def _offer_growth(self, match: PrefixMatch, num_tokens: int, num_slots: int) -> bool:
        """For the running requests, and a newcomer of this length. True if the cache changed."""
        cache, coming = self._cache, self._num_coming(match, num_tokens)
        kept = cache.num_used + coming
        if not self._growth or (kept <= cache.capacity and num_slots <= cache.num_slots):
            return False
        running = cache.num_held(self.running.values(), match) + coming
        return self._growth.offer(cache, running, kept, num_slots)

    def _admit(self) -> None:
        cache = self._cache
        for generation in list(self.waiting):
            if len(self.running) >= self._parallel or not (cache.has_idle_slot or self._growth):
                return
            match = cache.best_match(generation.tokens)
            if self._wait_for_prefix(generation, match):
                continue
            if self._offer_growth(match, len(generation.tokens), cache.num_slots_wanted(match)):
                match = cache.best_match(generation.tokens)
            if not cache.has_idle_slot or (self.running and not self._fits(generation, match)):
                return
            self.waiting.remove(generation)
            since = time.monotonic()
            slot = self.running[generation] = cache.acquire(match)
            cache.plan_checkpoints(slot, generation.tokens[: generation.num_prompt_tokens], match)
            if generation.num_cached_tokens is None:
                generation.num_cached_tokens = min(len(slot.tokens), generation.num_prompt_tokens)
            self._on_admit(generation, slot, match, since)

    def _wait_for_prefix(self, generation: Generation, match: PrefixMatch) -> bool:
        """Whether a running request is about to evaluate much more of it, and will share that."""
        for other, slot in self.running.items() if self._cache.can_share else ():
            length = common_prefix(other.tokens, generation.tokens)
            if length >= max(match.length, len(slot.tokens)) + WORTH_WAITING:
                usable = min(length, len(generation.tokens) - 1, other.num_prompt_tokens - 1)
                self._cache.share(slot, usable)
                return True
        return False

    def _fits(self, generation: Generation, match: PrefixMatch) -> bool:
        held = self._cache.num_held(self.running.values(), match)
        return held + self._num_coming(match, len(generation.tokens)) <= self._cache.capacity

    def _num_coming(self, match: PrefixMatch, num_tokens: int) -> int:
        """The cells that the running requests and a newcomer of this length have yet to take."""
        promised = sum(len(other.tokens) - len(slot.tokens) for other, slot in self.running.items())
        if not num_tokens:
            return promised
        return promised + num_tokens - len(match.cells) + GROWTH_ROOM * (len(self.running) + 1)

    def _next_chunks(self) -> list[Chunk]:
        """A token for each request that is answering, then prompts as far as the batch holds."""
        chunks = []
        room = self._batch_tokens
        if any(generation.num_draws for generation in self.running):
            room = min(room, len(self.running) + self._pause_tokens)
        for generation, slot in sorted(self.running.items(), key=_is_reading_prompt):
            position = len(slot.tokens)
            end = min([position + room, *slot.planned])
            if not slot.is_loading and (tokens := generation.tokens[position:end]):
                caught_up = position + len(tokens) == len(generation.tokens)
                chunks.append(Chunk(generation, slot, position, tokens, int(caught_up)))
                room -= len(tokens)
        # llama.cpp keeps a recurrent model's batch whole only if its sequences come in order.
        return sorted(chunks, key=lambda chunk: chunk.slot.id)

    def _set_aside_newest(self) -> None:
        """It keeps its tokens, and evaluates again what the cache has lost by its next turn."""
        generation, slot = self.running.popitem()
        self._cache.release(slot, keep=True)
        self.waiting.appendleft(generation)


def _is_reading_prompt(item: tuple[Generation, Slot]) -> bool:
    generation, slot = item
    return len(generation.tokens) - len(slot.tokens) > 1
