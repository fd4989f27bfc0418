"""The prefix cache of a model that cannot drop the end of a slot.

A recurrent state sums up every token so far, and a sliding window has forgotten the early ones.
Such a slot goes back to a checkpoint: a copy of that part of its state, made while it read a
prompt. Its slots are also costly and so few. A conversation that has to give up its slot is
swapped out whole. Both kinds of copy lie in main memory, within one budget.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from backends.text.batching.cache import (
    KvCache,
    PrefixCache,
    PrefixMatch,
    Slot,
    State,
    StateCheckpoint,
    reusable_prefix,
)
from backends.text.media.stand_ins import end_of_last_tile, whole_tiles

LEAST_GAP = 16  # between two checkpoints that only requests in a queue ask for
# One conversation's checkpoints take a quarter of the budget, within these limits.
LEAST_PER_SLOT, MOST_PER_SLOT, SHARES = 2, 8, 4
# A conversation of this length is worth a further slot, which spares it the swapping.
LONG_CONVERSATION, MOST_IDLE_SLOTS = 8192, 4
MOST_SWAPPED, LEAST_SWAPPED_TOKENS = 64, 16
SWAP_SPEEDUP = 50  # a low estimate of how much faster a swap is than evaluating the tokens again


class CheckpointingKvCache(KvCache, Protocol):
    """`partial` is only the part that cannot be cut back."""

    def state_bytes(self, slot: int, *, partial: bool) -> int: ...

    def save(self, slot: int, *, partial: bool) -> State: ...

    def restore(self, slot: int, state: State, *, partial: bool) -> bool: ...


@dataclass(eq=False)
class SwappedSlot(Slot):
    """It holds no cells."""

    state: State = field(kw_only=True)


class CheckpointCache(PrefixCache):
    _memory: CheckpointingKvCache

    def __init__(
        self,
        memory: CheckpointingKvCache,
        capacity: int,
        budget_bytes: int,
        boundaries: Callable[[Sequence[int], int], list[int]],
        reserve: Callable[[int], int] = lambda wanted: wanted,
    ) -> None:
        """`reserve` is asked for so many bytes in all, and returns how many may be used."""
        super().__init__(memory, capacity)
        self.can_share = budget_bytes > 0
        self._budget_bytes = budget_bytes
        self._boundaries = boundaries
        self._reserve = reserve
        self._swapped: list[SwappedSlot] = []  # least recently used first

    @property
    def saved_bytes(self) -> int:
        holders = (*self._slots, *self._swapped)
        checkpoints = {checkpoint for slot in holders for checkpoint in slot.checkpoints}
        return _bytes_of(checkpoints) + sum(len(slot.state) for slot in self._swapped)

    def best_match(self, tokens: list[int]) -> PrefixMatch:
        best, num_common = PrefixMatch(), 0
        busy = [slot for slot in self._slots if slot not in self._idle and not slot.is_loading]
        for slot in (*reversed(self._idle), *busy, *reversed(self._swapped)):
            length = reusable_prefix(slot.tokens, tokens)
            num_common = max(num_common, length)
            if length > best.length and (match := self._match(slot, length)).length > best.length:
                best = match
        return PrefixMatch(best.slot, best.length, best.checkpoint, num_common)

    def num_slots_wanted(self, match: PrefixMatch) -> int:
        num_slots = super().num_slots_wanted(match)
        if self._idle and num_slots < MOST_IDLE_SLOTS and not _continues(match):
            return num_slots + (len(self._idle[0].tokens) >= LONG_CONVERSATION)
        return num_slots

    def num_lost(self, slot: Slot, num_missing: int) -> int:
        num_parked = sum(swapped.is_parked for swapped in self._swapped)
        size = self._memory.state_bytes(slot.id, partial=False)
        can_swap = 2 * (num_parked + 1) * size <= self._budget_bytes
        return len(slot.tokens) // (SWAP_SPEEDUP if can_swap else 1)

    def acquire(self, match: PrefixMatch) -> Slot:
        source = match.slot
        slot = source if source in self._idle and _continues(match) else self._idle[0]
        assert slot is not None
        self._idle.remove(slot)
        if isinstance(source, SwappedSlot):
            self._swap_in(source, slot, keep=not _continues(match))
        elif slot is not source:
            self._evict(slot)
            if source is not None:
                self._copy(source, slot)
        elif not _continues(match):
            self._swap_out(slot)
        if slot.tokens:
            self._rewind(slot, match, is_copy=slot is not source and source in self._slots)
        return slot

    def plan_checkpoints(self, slot: Slot, prompt: Sequence[int], match: PrefixMatch) -> None:
        if self._budget_bytes:
            start = len(slot.tokens)
            # The next request may ask something else about the same picture.
            lengths = [*self._boundaries(prompt, start), end_of_last_tile(prompt[:-1])]
            whole = {whole_tiles(prompt, length) for length in lengths}
            slot.planned = sorted(length for length in whole if length > start)
            if match.num_common < len(prompt):
                self.share(slot, whole_tiles(prompt, match.num_common))

    def share(self, slot: Slot, length: int) -> None:
        previous = max([len(slot.tokens), *(at for at in slot.planned if at <= length)])
        if length - previous >= LEAST_GAP:
            slot.planned = sorted([*slot.planned, length])

    def extend(self, slot: Slot, tokens: list[int]) -> None:
        super().extend(slot, tokens)
        if slot.planned and slot.planned[0] == len(slot.tokens) and not slot.is_loading:
            self._take_checkpoint(slot, slot.planned.pop(0))

    def end_loading(self, slot: Slot, checkpoint: StateCheckpoint | None) -> None:
        """Without the checkpoint for what was loaded, it goes back to its own last one."""
        super().end_loading(slot, checkpoint)
        if (target := checkpoint or next(reversed(slot.checkpoints), None)) is None:
            self.truncate(slot, 0)
            return
        self._rewind(slot, PrefixMatch(slot, target.length, target), is_copy=False)
        if checkpoint and slot.tokens and self._make_space(len(checkpoint.state), thins=True):
            slot.checkpoints.append(checkpoint)

    def check_integrity(self, in_use: Iterable[Slot]) -> None:
        super().check_integrity(in_use)
        assert self.saved_bytes <= self._budget_bytes
        for slot in (*self._slots, *self._swapped):
            lengths = [checkpoint.length for checkpoint in slot.checkpoints]
            assert lengths == sorted(set(lengths))
            assert all(length <= len(slot.tokens) for length in lengths)

    def _match(self, slot: Slot, length: int) -> PrefixMatch:
        if isinstance(slot, SwappedSlot):
            if length == len(slot.tokens):
                return PrefixMatch(slot, length)
        elif self._can_continue(slot, length):
            return PrefixMatch(slot, length)
        usable = [checkpoint for checkpoint in slot.checkpoints if checkpoint.length <= length]
        return PrefixMatch(slot, usable[-1].length, usable[-1]) if usable else PrefixMatch()

    def _rewind(self, slot: Slot, match: PrefixMatch, *, is_copy: bool) -> None:
        is_whole = True
        if match.checkpoint:
            is_whole = self._memory.restore(slot.id, match.checkpoint.state, partial=True)
        self.truncate(slot, match.length if is_whole else 0)
        if is_copy and slot.tokens and not match.checkpoint:
            # llama.cpp never reuses a window's cell that two slots share, and would run out.
            state = self._memory.save(slot.id, partial=True)
            if not self._memory.restore(slot.id, state, partial=True):
                self.truncate(slot, 0)

    def _take_checkpoint(self, slot: Slot, length: int) -> None:
        size = self._memory.state_bytes(slot.id, partial=True)
        most = min(max(self._budget_bytes // (SHARES * size), LEAST_PER_SLOT), MOST_PER_SLOT)
        while len(slot.checkpoints) >= most:
            _thin(slot, length)
        if self._make_space(size, thins=True):
            slot.checkpoints.append(
                StateCheckpoint(length, self._memory.save(slot.id, partial=True))
            )

    def _shorten(self, slot: Slot, num_cells: int) -> None:
        """This kind of slot is swapped out whole."""

    def _evict(self, slot: Slot) -> None:
        self._swap_out(slot)
        super()._evict(slot)

    def _swap_out(self, slot: Slot) -> None:
        if len(slot.tokens) < LEAST_SWAPPED_TOKENS or not self._budget_bytes:
            return
        self._swapped = [old for old in self._swapped if old.tokens != slot.tokens]
        del self._swapped[: 1 - MOST_SWAPPED]
        if self._make_space(self._memory.state_bytes(slot.id, partial=False), thins=False):
            tokens, checkpoints = list(slot.tokens), list(slot.checkpoints)
            state = self._memory.save(slot.id, partial=False)
            swapped = SwappedSlot(-1, tokens, checkpoints=checkpoints, state=state)
            swapped.is_parked = slot.is_parked
            self._swapped.append(swapped)

    def _swap_in(self, source: SwappedSlot, slot: Slot, *, keep: bool) -> None:
        self._swapped.remove(source)  # or making room for what it displaces might drop it
        self._evict(slot)
        fits = self.make_room(len(source.tokens))
        if fits and self._memory.restore(slot.id, source.state, partial=False):
            super().extend(slot, source.tokens)
            slot.checkpoints = list(source.checkpoints)
        else:
            self.truncate(slot, 0)
        if keep:
            self._swapped.append(source)
        self._make_space(0, thins=True)

    def _make_space(self, size: int, *, thins: bool) -> bool:
        """Swapped conversations go first, the oldest of them first, and then checkpoints."""
        limit = self._reserve(min(self.saved_bytes + size, self._budget_bytes))
        in_slots = _bytes_of({one for slot in self._slots for one in slot.checkpoints})
        if size + (0 if thins else in_slots) > limit:
            return False
        while self.saved_bytes + size > limit:
            if self._swapped:
                del self._swapped[0]
            else:  # the longest list, and among equals the slot that has been idle longest
                _thin(max((*self._idle, *self._slots), key=lambda slot: len(slot.checkpoints)))
        return True


def _continues(match: PrefixMatch) -> bool:
    """Whether it goes on from the last prompt of its slot, so that only a reply is lost."""
    slot = match.slot
    if slot is not None and slot.is_parked:  # that reply is still being written
        return match.length == len(slot.tokens)
    return slot is not None and all(one.length <= match.length for one in slot.checkpoints)


def _thin(slot: Slot, coming: int | None = None) -> None:
    """Drops the checkpoint that spares the fewest tokens, but the last only if it is alone."""
    lengths = [0, *(checkpoint.length for checkpoint in slot.checkpoints)]
    droppable = range(len(slot.checkpoints) - (coming is None) or 1)
    del slot.checkpoints[min(droppable, key=lambda at: lengths[at + 1] - lengths[at])]


def _bytes_of(checkpoints: Iterable[StateCheckpoint]) -> int:
    return sum(len(checkpoint.state) for checkpoint in checkpoints)
