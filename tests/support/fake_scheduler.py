"""The real scheduler and prefix cache, over a KV cache that only remembers its history."""

from functools import reduce
from types import SimpleNamespace

from backends.skeleton.shares import Owner
from backends.text.batching.cache import PrefixCache
from backends.text.batching.costs import KERNELS_COST
from backends.text.batching.scheduler import Scheduler
from backends.text.media.tiles import Tiles


def extended(history, token):
    return hash((history, token))


class FakeMemory:
    """Each cell is an object that knows a digest of the history it was computed from."""

    def __init__(self, capacity, num_slots, recurrent=False, window=None):
        self.capacity, self.num_slots, self.window = capacity, num_slots, window
        self.can_share = not recurrent
        self.slots = [[] for _ in range(num_slots)]

    def can_continue(self, slot, length):
        if not self.can_share:
            return length == len(self.slots[slot])
        return not any(cell.lost for cell in self._needed(slot, length))

    def truncate(self, slot, length):
        if length and not self.can_share:
            return False
        del self.slots[slot][length:]
        return True

    def copy(self, source, target):
        assert self.can_share
        assert not self.slots[target]
        self.slots[target] = list(self.slots[source])

    def decode(self, chunk):
        cells = self.slots[chunk.slot.id]
        assert chunk.position == len(cells)
        assert not any(cell.lost for cell in self._needed(chunk.slot.id, len(cells)))
        for token in chunk.tokens:
            history = extended(cells[-1].history if cells else 0, token)
            cells.append(SimpleNamespace(history=history, lost=False))
        assert self.num_used() <= self.capacity
        if self.window:
            shared = {id(cell) for other in self.slots if other is not cells for cell in other}
            for cell in cells[: -self.window]:
                cell.lost |= id(cell) not in shared
        return cells[-1].history

    def num_used(self):
        return len({id(cell) for cells in self.slots for cell in cells})

    def _needed(self, slot, length):
        return self.slots[slot][max(0, length - (self.window or length)) : length]


class Request:
    def __init__(self, prompt, length, key="", request=None):
        self.owner = Owner(key, request or object())
        self.tokens = list(prompt)
        self.num_prompt_tokens = len(self.tokens)
        self.num_cached_tokens = None
        self.final_length = len(self.tokens) + length
        self.cancelled = False
        self.num_draws = 0
        self.tiles = Tiles()

    def is_ready(self):
        return True

    @property
    def num_tokens_left(self):
        return self.final_length - len(self.tokens)

    @property
    def outcome(self):
        return "length" if len(self.tokens) == self.final_length else None

    @property
    def over(self):
        return self.cancelled or self.outcome is not None


class Rig:
    def __init__(self, capacity=1000, parallel=4, batch=64, slots=8, cost=KERNELS_COST, **kind):
        self.memory = FakeMemory(capacity, slots, **kind)
        self.cache = PrefixCache(self.memory, capacity)
        self.scheduler = Scheduler(self.cache, parallel, batch, cost.tokens_in_a_pause, cost=cost)
        self.parallel, self.batch = parallel, batch
        self.num_evaluated = 0
        self.cost, self.now = cost, 0  # in steps of one token

    def add(self, prompt, length=1, **owner):
        self.scheduler.waiting.append(request := Request(prompt, length, **owner))
        return request

    def step(self, fail=False):
        chunks = self.scheduler.plan()
        sizes = {chunk.generation: len(chunk.tokens) for chunk in chunks}
        assert sum(sizes.values()) <= self.batch
        assert len(self.scheduler.running) <= self.parallel
        assert chunks or not (self.scheduler.running or self.scheduler.waiting)
        self.num_evaluated += sum(sizes.values())
        self.now += self.cost.of(sum(sizes.values()))
        histories = [self.memory.decode(chunk) for chunk in chunks]
        if fail:
            self.scheduler.abandon(chunks)
        for chunk, history in zip(chunks, histories, strict=True):
            if fail:
                chunk.generation.cancelled = True
                continue
            self.scheduler.commit(chunk)
            if chunk.num_logits:
                assert history == reduce(extended, chunk.generation.tokens, 0)
                chunk.generation.tokens.append(history % 3)
                chunk.generation.num_draws += 1
        self.scheduler.check_integrity()
        assert self.cache.num_used == self.memory.num_used()
        return sizes

    def finish(self):
        assert any(not self.step() for _ in range(20_000))

    def run(self, prompt, length=1):
        request = self.add(prompt, length)
        self.finish()
        return request
