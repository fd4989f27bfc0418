"""The prefix cache: which tokens each slot of the KV cache holds, and how many cells that takes.

A slot is one of llama.cpp's sequences. Slots with a common prefix share its cells, so cells are
counted by reference. A slot that is not in use keeps its tokens until the room is needed.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from backends.text.media.stand_ins import whole_tiles, without_position

State = NDArray[np.uint8]  # a slot or a part of it, as llama.cpp writes it out


class KvCache(Protocol):
    """The cache itself, and what this model's kind of cache allows. It counts in positions."""

    num_slots: int
    can_share: bool

    def can_continue(self, slot: int, length: int) -> bool:
        """Whether the slot has all that evaluation needs to go on after `length` tokens."""

    def truncate(self, slot: int, length: int) -> bool:
        """False if it is refused, which it never is for length 0."""

    def copy(self, source: int, target: int) -> None: ...


@dataclass(frozen=True, eq=False)
class StateCheckpoint:
    length: int
    state: State


@dataclass(eq=False)
class Slot:
    id: int
    tokens: list[int] = field(default_factory=list)
    cells: list[int] = field(default_factory=list)  # a serial number for each token's cell
    checkpoints: list[StateCheckpoint] = field(default_factory=list)  # shortest first
    planned: list[int] = field(default_factory=list)  # the lengths at which to take more
    is_parked: bool = False  # its request was set aside, and will come back for it
    is_loading: bool = False  # from disk, and nothing may be evaluated in it meanwhile
    unplaced: list[int] = field(default_factory=list)  # the tokens of media that take no position

    def position(self, length: int) -> int:
        """The model's position for the token after the first `length`."""
        return length - bisect_left(self.unplaced, length)


@dataclass(frozen=True)
class PrefixMatch:
    """The first `length` tokens of `slot` need not be evaluated again."""

    slot: Slot | None = None
    length: int = 0
    checkpoint: StateCheckpoint | None = None  # to go back to first
    num_common: int = 0  # how many were seen before, where that is more than can be used

    @property
    def cells(self) -> list[int]:
        return self.slot.cells[: self.length] if self.slot else []


def common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    # Comparing slices runs in C, which a loop over thousands of tokens for each slot would not.
    limit = 16
    shorter = min(len(first), len(second))
    while limit < shorter and first[:limit] == second[:limit]:
        limit *= 4
    lengths = range(1, min(limit, shorter) + 1)
    return bisect_left(lengths, True, key=lambda length: first[:length] != second[:length])


def reusable_prefix(held: Sequence[int], wanted: Sequence[int]) -> int:
    """It leaves the last token out, whose evaluation gives the logits."""
    return whole_tiles(wanted, min(common_prefix(held, wanted), len(wanted) - 1))


class PrefixCache:
    def __init__(self, memory: KvCache, capacity: int) -> None:
        self.capacity = capacity
        self.can_share = memory.can_share
        self._memory = memory
        self._slots = [Slot(number) for number in range(memory.num_slots)]
        self._idle = list(self._slots)  # empty ones, then the least recently used, then the parked
        self._holders: Counter[int] = Counter()
        self._next_cell = 0

    @property
    def num_used(self) -> int:
        return len(self._holders)

    @property
    def num_slots(self) -> int:
        return len(self._slots)

    @property
    def has_idle_slot(self) -> bool:
        return bool(self._idle)

    def best_match(self, tokens: list[int]) -> PrefixMatch:
        """Changes nothing."""
        best = PrefixMatch()
        # Idle slots come first and win ties, as one of them may be taken over without a copy.
        busy = [slot for slot in self._slots if slot not in self._idle] if self.can_share else []
        for slot in (*reversed(self._idle), *busy):
            length = reusable_prefix(slot.tokens, tokens)
            if length > best.length and self._can_continue(slot, length):
                best = PrefixMatch(slot, length)
        return best

    def num_held(self, slots: Iterable[Slot], match: PrefixMatch) -> int:
        """How many cells these slots and the match take together. Changes nothing."""
        return len(set(match.cells).union(*(slot.cells for slot in slots)))

    def num_slots_wanted(self, match: PrefixMatch) -> int:
        """For one more request, which has this match. Changes nothing."""
        return len(self._slots) + (not self._idle)

    def num_lost(self, slot: Slot, num_missing: int) -> int:
        """How many tokens must be evaluated again, if a request gives way to one that lacks so
        many cells. Changes nothing."""
        length = len(slot.tokens)
        has_spare = any(not other.is_parked for other in self._idle)
        if has_spare and self._can_continue(slot, max(0, length - num_missing)):
            return min(length, num_missing)
        return length

    def acquire(self, match: PrefixMatch) -> Slot:
        """An idle slot, now in use, that holds the match; or nothing, if the model refuses that."""
        source = match.slot
        if source in self._idle and match.length == len(source.tokens):
            slot = source
        else:
            slot = self._idle[0]
        self._idle.remove(slot)
        if slot is not source:
            self.truncate(slot, 0)
            if source is not None:
                self._copy(source, slot)
        self.truncate(slot, match.length)
        return slot

    def plan_checkpoints(self, slot: Slot, prompt: Sequence[int], match: PrefixMatch) -> None:
        """For a slot that was just acquired. This kind of cache needs none."""

    def share(self, slot: Slot, length: int) -> None:
        """Another request will want the first `length` tokens of the prompt that it is reading."""

    def extend(self, slot: Slot, tokens: list[int]) -> None:
        cells = range(self._next_cell, self._next_cell + len(tokens))
        self._next_cell = cells.stop
        slot.unplaced += without_position(tokens, len(slot.tokens))
        slot.tokens += tokens
        slot.cells += cells
        self._holders.update(cells)

    def end_loading(self, slot: Slot, checkpoint: StateCheckpoint | None) -> None:
        """It has been extended from disk. This kind of cache can go on from any length."""
        slot.is_loading = False

    def truncate(self, slot: Slot, length: int) -> None:
        if length and length == len(slot.tokens):
            return
        length = whole_tiles(slot.tokens, length)
        if not self._memory.truncate(slot.id, slot.position(length)):
            length = 0
            self._memory.truncate(slot.id, 0)
        for cell in slot.cells[length:]:
            self._holders[cell] -= 1
            if not self._holders[cell]:
                self._holders.pop(cell)
        del slot.tokens[length:], slot.cells[length:]
        del slot.unplaced[bisect_left(slot.unplaced, length) :]
        slot.is_parked &= length > 0
        if slot.checkpoints:
            slot.checkpoints = [one for one in slot.checkpoints if one.length <= length]

    def release(self, slot: Slot, *, keep: bool) -> None:
        if slot.is_loading:
            self.end_loading(slot, None)
        slot.planned = []
        if not keep:
            self.truncate(slot, 0)
        self._idle.insert(len(self._idle) if slot.tokens else 0, slot)
        self._idle.sort(key=lambda one: one.is_parked)

    def make_room(self, num_cells: int) -> bool:
        """Empty idle slots, least recently used first, until that many cells are free."""
        for slot in self._idle:
            if self.num_used + num_cells <= self.capacity:
                break
            if slot.is_parked:
                self._shorten(slot, self.num_used + num_cells - self.capacity)
            if slot.tokens and self.num_used + num_cells > self.capacity:
                self._evict(slot)
        return self.num_used + num_cells <= self.capacity

    def evict_idle(self) -> None:
        self.make_room(self.capacity)

    def resize(self, capacity: int, *, is_kept: bool) -> None:
        """Follow a memory that was made anew. The slots that it has lost were idle and empty."""
        self.capacity, num_slots = capacity, self._memory.num_slots
        added = [Slot(number) for number in range(len(self._slots), num_slots)]
        self._slots = self._slots[:num_slots] + added
        self._idle = added + [slot for slot in self._idle if slot.id < num_slots]
        for slot in () if is_kept else self._slots:
            self.truncate(slot, 0)

    def check_integrity(self, in_use: Iterable[Slot]) -> None:
        assert Counter(chain(in_use, self._idle)) == Counter(self._slots), "a slot is lost"
        assert all(len(slot.tokens) == len(slot.cells) for slot in self._slots)
        assert self._holders == Counter(chain.from_iterable(slot.cells for slot in self._slots))
        assert self.num_used <= self.capacity

    def _can_continue(self, slot: Slot, length: int) -> bool:
        return self._memory.can_continue(slot.id, slot.position(length))

    def _copy(self, source: Slot, target: Slot) -> None:
        self._memory.copy(source.id, target.id)
        target.tokens, target.cells = list(source.tokens), list(source.cells)
        target.checkpoints, target.unplaced = list(source.checkpoints), list(source.unplaced)
        self._holders.update(target.cells)

    def _shorten(self, slot: Slot, num_cells: int) -> None:
        """A request that will come back loses no more than it must."""
        self.truncate(slot, max(0, len(slot.tokens) - num_cells))

    def _evict(self, slot: Slot) -> None:
        self.truncate(slot, 0)
