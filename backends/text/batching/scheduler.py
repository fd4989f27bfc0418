"""Decides which tokens of which requests each step evaluates. It never touches the model."""

import time
from collections import deque
from collections.abc import Callable, Container
from dataclasses import dataclass
from math import inf
from typing import NamedTuple, Protocol

from backends.skeleton.errors import OutOfMemory
from backends.text.batching.cache import PrefixCache, PrefixMatch, Slot, common_prefix
from backends.text.batching.costs import CPU_COST, StepCost
from backends.text.batching.slot_sharing import SlotSharing
from backends.text.batching.step_sharing import Demand, StepSharing
from backends.text.generation import Generation, pause_unless_ready
from backends.text.media.stand_ins import whole_tiles
from backends.text.media.tiles import Tile

# Cells that each running request is left to grow into, so that a newcomer is not set aside at once.
GROWTH_ROOM = 16
# A prefix of this many tokens is worth waiting for while another request evaluates it.
WORTH_WAITING = 32
# A reply with more tokens to catch up on than a grammar tends to force counts as a prompt.
LONGEST_ANSWER = 32


@dataclass(frozen=True)
class Chunk:
    generation: Generation
    slot: Slot
    position: int
    tokens: list[int]
    num_logits: int  # wanted after this many of its last tokens; more than one checks a draft
    tile: Tile | None = None  # that its tokens belong to, if they are not text


class Follower(NamedTuple):
    """It waits for the first `length` tokens of its leader, and lends that its share meanwhile."""

    generation: Generation
    leader: Generation
    length: int


class Growth(Protocol):
    """Enlarges the cache. `memory/growth.py` says what the arguments mean."""

    def offer(self, cache: PrefixCache, running: int, kept: int, num_slots: int) -> bool: ...

    def require(self, cache: PrefixCache, num_tokens: int, *, alone: bool, serial: int) -> None: ...


# Told of a request that has just got this slot and match, and when taking them began.
OnAdmit = Callable[[Generation, Slot, PrefixMatch, float], None]


class Scheduler:
    """It applies the policies of `slot_sharing.py` and `step_sharing.py` to the cache."""

    def __init__(
        self,
        cache: PrefixCache,
        parallel: int,
        batch_tokens: int,
        pause_tokens: int | None = None,
        growth: Growth | None = None,
        on_admit: OnAdmit = lambda generation, slot, match, since: None,
        cost: StepCost = CPU_COST,
        *,
        last_token_alone: bool = False,
    ) -> None:
        """`pause_tokens` is the most of a prompt in a step that an answer is waiting for.

        A batch's size changes the rounding. With `last_token_alone`, a prompt that is read anew
        ends with the same step as one that was cached, and so gets the very same logits.
        """
        self.waiting: deque[Generation] = deque()
        self.running: dict[Generation, Slot] = {}  # oldest first
        self.refused: list[Generation] = []  # failed for lack of memory; the caller empties it
        self._cache = cache
        self._growth = growth
        self._on_admit = on_admit
        self._last_token_alone = last_token_alone
        # With more, the answering requests could fill every batch and starve an older prompt.
        self._parallel = min(parallel, batch_tokens)
        self._batch_tokens = batch_tokens
        self._slot_sharing = SlotSharing(cost)
        self._step_sharing = StepSharing(cost, batch_tokens, pause_tokens or batch_tokens)
        self._parked: dict[Generation, Slot] = {}  # set aside, and the slots that they had
        self._followers: list[Follower] = []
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
        pause_unless_ready(self.running)
        while True:
            answers, prompts = self._demands()
            self._step_sharing.divide([*answers], [*prompts])
            chunks = self._chunks(answers | prompts)
            if self._cache.make_room(sum(len(chunk.tokens) for chunk in chunks)):
                break
            # The oldest stays, so that some request always comes to its end.
            _, *others = running = self._num_evaluated()
            self._set_aside(self._slot_sharing.most_dispensable_first(others, running)[0])
        self._step_sharing.settle([*answers], [*prompts])
        self._slot_sharing.note_step({chunk.generation: len(chunk.tokens) for chunk in chunks})
        return chunks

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
        for generation in [generation for generation in self._parked if generation.over]:
            self._parked.pop(generation).is_parked = False

    def _grow_for_oldest(self) -> None:
        if self._growth and self.running:
            oldest = next(iter(self.running))
            try:
                self._growth.require(
                    self._cache, len(oldest.tokens), alone=False, serial=oldest.serial
                )
            except OutOfMemory:
                for generation in [*reversed(self.running)]:  # then their slots can go as well
                    self._set_aside(generation)

    def _offer_growth(self, match: PrefixMatch, num_tokens: int, num_slots: int) -> bool:
        """For the running requests, and a newcomer of this length. True if the cache changed."""
        cache, coming = self._cache, _num_coming(self.running, match, num_tokens)
        kept = cache.num_used + coming
        if not self._growth or (kept <= cache.capacity and num_slots <= cache.num_slots):
            return False
        running = cache.num_held(self.running.values(), match) + coming
        return self._growth.offer(cache, running, kept, num_slots)

    def _admit(self) -> None:
        self._followers = []
        # By key, and by whether it has run: only a much shorter one may fare better than these.
        turned_away: dict[tuple[str, bool], int] = {}
        line = deque(self._slot_sharing.line(self.waiting, self.running) if self.waiting else ())
        while line:
            generation = line.popleft()
            kind = generation.owner.key, self._slot_sharing.was_set_aside(generation)
            if 2 * len(generation.tokens) > turned_away.get(kind, inf) or self._follows(generation):
                continue
            if self._try_to_admit(generation):
                line = deque(self._slot_sharing.line(self.waiting, self.running))
            else:
                turned_away[kind] = len(generation.tokens)

    def _follows(self, generation: Generation) -> bool:
        """Whether a running request is about to evaluate much more of it, and will share that."""
        if any(follower.generation is generation for follower in self._followers):
            return True
        for other, slot in self.running.items() if self._cache.can_share else ():
            # Any rest of a tile is worth waiting for, as a tile is shared whole or not at all.
            ends = [tile.end for tile in other.tiles.unread(len(slot.tokens))[:1]]
            least = min([len(slot.tokens) + WORTH_WAITING, *ends])
            if len(other.tokens) < least:
                continue
            length = common_prefix(other.tokens, generation.tokens)
            if length < least:
                continue
            num_cached = self._cache.best_match(generation.tokens).length
            if length >= num_cached + WORTH_WAITING or any(
                num_cached < end <= length for end in ends
            ):
                usable = min(length, len(generation.tokens) - 1, other.num_prompt_tokens - 1)
                self._cache.share(slot, whole_tiles(other.tokens, usable))
                self._followers.append(Follower(generation, other, length))
                return True
        return False

    def _try_to_admit(self, generation: Generation) -> bool:
        """True if it has left the queue."""
        cache, is_full = self._cache, len(self.running) >= self._parallel
        if is_full and not self._yielding_to(generation, 0):
            return False
        match = cache.best_match(generation.tokens)
        num_slots = 0 if is_full else cache.num_slots_wanted(match)
        if self._offer_growth(match, len(generation.tokens), num_slots):
            match = cache.best_match(generation.tokens)
        if (displaced := self._in_the_way(generation, match)) is None:
            return False
        for other in displaced:
            self._set_aside(other)
        self.waiting.remove(generation)
        if parked := self._parked.pop(generation, None):
            parked.is_parked = False
        is_alone = not self.running
        try:
            if self._growth and is_alone:
                self._growth.require(
                    cache, len(generation.tokens), alone=True, serial=generation.serial
                )
        except OutOfMemory as error:
            generation.outcome = error
            self.refused.append(generation)
            return True
        if displaced or is_alone:
            match = cache.best_match(generation.tokens)
        self._start(generation, match)
        return True

    def _start(self, generation: Generation, match: PrefixMatch) -> None:
        since = time.monotonic()
        slot = self.running[generation] = self._cache.acquire(match)
        slot.is_parked = False
        self._parked = {other: own for other, own in self._parked.items() if own is not slot}
        self._slot_sharing.note_admitted(generation)
        self._cache.plan_checkpoints(slot, generation.tokens[: generation.num_prompt_tokens], match)
        if generation.num_cached_tokens is None:
            generation.num_cached_tokens = min(len(slot.tokens), generation.num_prompt_tokens)
        self._on_admit(generation, slot, match, since)

    def _in_the_way(self, generation: Generation, match: PrefixMatch) -> list[Generation] | None:
        """Those to set aside, so that it has a slot and its cells. None if it must wait."""
        has_slot = self._cache.has_idle_slot and len(self.running) < self._parallel
        num_missing = self._num_missing(generation, match, without=())
        if has_slot and not num_missing:
            return []
        yielding = self._yielding_to(generation, num_missing)
        if yielding and not self._num_missing(generation, match, without=yielding):
            for count in range(1, len(yielding) + 1):
                if not self._num_missing(generation, match, without=yielding[:count]):
                    return yielding[:count]
        if has_slot:
            self._slot_sharing.note_passed(generation)
        return None

    def _yielding_to(self, generation: Generation, num_missing: int) -> list[Generation]:
        yielding = self._slot_sharing.yielding_to(
            generation,
            self._num_evaluated(),
            lambda other: self._cache.num_lost(self.running[other], num_missing),
            is_first=not any(map(self._slot_sharing.was_set_aside, self.waiting)),
        )
        return [other for other in yielding if not self.running[other].is_loading]

    def _num_missing(
        self, generation: Generation, match: PrefixMatch, without: Container[Generation]
    ) -> int:
        """The cells that it lacks. One that runs alone lacks none, or the cache grows for it."""
        staying = {other: slot for other, slot in self.running.items() if other not in without}
        if not staying:
            return 0
        held = self._cache.num_held(staying.values(), match)
        coming = _num_coming(staying, match, len(generation.tokens))
        return max(0, held + coming - self._cache.capacity)

    def _num_evaluated(self) -> dict[Generation, int]:
        return {generation: len(slot.tokens) for generation, slot in self.running.items()}

    def _demands(self) -> tuple[dict[Demand, Generation], dict[Demand, Generation]]:
        """Of answers and of prompts, each with the request whose tokens it would evaluate."""
        answers: dict[Demand, Generation] = {}
        prompts: dict[Demand, Generation] = {}
        for generation, slot in self.running.items():
            position, unread = len(slot.tokens), len(generation.tokens) - len(slot.tokens)
            is_answer = unread <= (LONGEST_ANSWER if generation.num_draws else 1)
            wanted = _in_one_chunk(generation, slot, unread)
            is_encoding = unread and not wanted
            if not (slot.is_loading or is_encoding) and generation.is_ready():
                demand = Demand(generation.owner, position, wanted)
                (answers if is_answer else prompts)[demand] = generation
        for follower, leader, length in self._followers:
            led = self.running.get(leader)
            if not led or led.is_loading or follower.owner == leader.owner:
                continue
            if (wanted := _in_one_chunk(leader, led, length - len(led.tokens))) > 0:
                prompts[Demand(follower.owner, len(led.tokens), wanted)] = leader
        return answers, prompts

    def _chunks(self, demands: dict[Demand, Generation]) -> list[Chunk]:
        granted = dict.fromkeys(demands.values(), 0)
        for demand, generation in demands.items():
            granted[generation] += demand.granted
        chunks = []
        for generation, num_tokens in granted.items():
            slot = self.running[generation]
            position = len(slot.tokens)
            end = position + _in_one_chunk(generation, slot, num_tokens)
            if self._last_token_alone and position < generation.num_prompt_tokens - 1:
                end = min(end, generation.num_prompt_tokens - 1)
            if tokens := generation.tokens[position:end]:
                caught_up = position + len(tokens) == len(generation.tokens)
                tile = generation.tiles.at(position)
                chunks.append(Chunk(generation, slot, position, tokens, int(caught_up), tile))
        # llama.cpp keeps a recurrent model's batch whole only if its sequences come in order.
        return sorted(chunks, key=lambda chunk: chunk.slot.id)

    def _set_aside(self, generation: Generation) -> None:
        """It keeps its tokens, and evaluates again what the cache has lost by its next turn."""
        slot = self._parked[generation] = self.running.pop(generation)
        self._slot_sharing.note_set_aside(generation, len(slot.tokens))
        slot.is_parked = bool(slot.tokens)
        self._cache.release(slot, keep=True)
        self.waiting.appendleft(generation)


def _num_coming(running: dict[Generation, Slot], match: PrefixMatch, num_tokens: int) -> int:
    """The cells that these requests and a newcomer of this length have yet to take."""
    promised = sum(len(other.tokens) - len(slot.tokens) for other, slot in running.items())
    if not num_tokens:
        return promised
    return promised + num_tokens - len(match.cells) + GROWTH_ROOM * (len(running) + 1)


def _in_one_chunk(generation: Generation, slot: Slot, num_tokens: int) -> int:
    """A chunk ends at a checkpoint, and where a tile starts or ends."""
    length = len(slot.tokens)
    most = min(num_tokens, slot.planned[0] - length) if slot.planned else num_tokens
    return generation.tiles.readable(length, most)
