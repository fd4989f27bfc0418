import random
from types import SimpleNamespace

import pytest

from backends.text.batching.cache import PrefixCache, common_prefix
from backends.text.batching.scheduler import Scheduler


class FakeMemory:
    """Each cell is an object that knows the history it was computed from."""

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
            history = (*cells[-1].history, token) if cells else (token,)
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
    def __init__(self, prompt, length):
        self.tokens = list(prompt)
        self.num_prompt_tokens = len(self.tokens)
        self.num_cached_tokens = None
        self.final_length = len(self.tokens) + length
        self.cancelled = False
        self.num_draws = 0

    @property
    def outcome(self):
        return "length" if len(self.tokens) == self.final_length else None

    @property
    def over(self):
        return self.cancelled or self.outcome is not None


class Rig:
    def __init__(self, capacity=1000, parallel=4, batch=64, slots=8, pause=None, **kind):
        self.memory = FakeMemory(capacity, slots, **kind)
        self.cache = PrefixCache(self.memory, capacity)
        self.scheduler = Scheduler(self.cache, parallel, batch, pause)
        self.parallel, self.batch = parallel, batch
        self.num_evaluated = 0

    def add(self, prompt, length=1):
        self.scheduler.waiting.append(request := Request(prompt, length))
        return request

    def step(self, fail=False):
        chunks = self.scheduler.plan()
        sizes = {chunk.generation: len(chunk.tokens) for chunk in chunks}
        assert sum(sizes.values()) <= self.batch
        assert len(self.scheduler.running) <= self.parallel
        assert chunks or not (self.scheduler.running or self.scheduler.waiting)
        self.num_evaluated += sum(sizes.values())
        histories = [self.memory.decode(chunk) for chunk in chunks]
        if fail:
            self.scheduler.abandon(chunks)
        for chunk, history in zip(chunks, histories, strict=True):
            if fail:
                chunk.generation.cancelled = True
                continue
            self.scheduler.commit(chunk)
            if chunk.num_logits:
                assert list(history) == chunk.generation.tokens
                chunk.generation.tokens.append(hash(history) % 3)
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


def test_requests_join_and_leave_between_steps():
    rig = Rig()
    first = rig.add(range(10), 3)
    assert rig.step() == {first: 10}
    second = rig.add(range(50, 55), 9)
    assert rig.step() == {first: 1, second: 5}
    assert rig.step() == {first: 1, second: 1}
    assert rig.step() == {second: 1}
    second.cancelled = True
    assert rig.step() == {}


def test_a_long_prompt_is_read_in_chunks_while_others_keep_answering():
    rig = Rig(batch=41)
    long, short = rig.add(range(100), 1), rig.add([500], 9)
    assert [rig.step() for _ in range(3)] == [{long: size, short: 1} for size in (40, 40, 20)]


def test_a_stream_of_short_requests_cannot_starve_an_older_prompt():
    rig = Rig(batch=2)
    oldest = rig.add(range(20))
    for step in range(20):
        rig.add([100 + step])
        rig.add([200 + step])
        rig.step()
    assert oldest.over


@pytest.mark.parametrize("kind", [{}, {"recurrent": True}, {"window": 8}])
def test_the_next_turn_evaluates_only_what_is_new(kind):
    rig = Rig(**kind)
    turn = rig.run(range(40), 5).tokens
    assert rig.run([*turn, 7, 8]).num_cached_tokens == 44
    assert rig.num_evaluated == 47


@pytest.mark.parametrize(
    ("kind", "common", "reused"),
    [({}, 20, 20), ({"recurrent": True}, 39, 0), ({"window": 8}, 20, 0)],
)
def test_a_conversation_is_rewound_only_where_the_model_allows(kind, common, reused):
    rig = Rig(**kind)
    rig.run(range(40))
    assert rig.run([*range(common), 99, 98]).num_cached_tokens == reused


@pytest.mark.parametrize(("recurrent", "cells"), [(False, 103), (True, 303)])
def test_a_prefix_in_flight_is_evaluated_and_stored_once(recurrent, cells):
    rig = Rig(recurrent=recurrent)
    for last in (1, 2, 3):
        rig.add([*range(100), last])
    rig.finish()
    assert rig.num_evaluated == rig.cache.num_used == cells


@pytest.mark.parametrize("limit", [{"capacity": 100}, {"slots": 3}])
def test_the_least_recently_used_conversation_goes_first(limit):
    rig = Rig(**limit)
    for token in (1, 2, 3):
        rig.run([token] * 30)
    rig.run([1] * 31)
    rig.run([4] * 30)
    assert [rig.cache.best_match([token] * 40).length for token in (1, 2, 3)] == [31, 0, 30]


def test_the_newest_request_is_set_aside_and_then_resumed():
    rig = Rig(capacity=100)
    old, new = rig.add([1] * 10, 80), rig.add([2] * 10, 80)
    while len(rig.step()) == 2:
        pass
    assert (list(rig.scheduler.running), list(rig.scheduler.waiting)) == ([old], [new])
    rig.finish()
    assert new.tokens == Rig().run([2] * 10, 80).tokens
    assert new.num_cached_tokens == 0


@pytest.mark.parametrize("kind", [{}, {"recurrent": True}, {"window": 8}])
@pytest.mark.parametrize("seed", range(15))
def test_every_request_ends_whatever_is_cancelled_or_fails(kind, seed):
    rng = random.Random(seed)
    capacity, batch = rng.choice([100, 130, 400]), rng.choice([1, 5, 16, 100])
    rig = Rig(capacity, rng.randint(1, 6), batch, rng.randint(1, 8), **kind)
    requests = [rig.add(range(60))]
    for _ in range(200):
        if rng.random() < 0.12:
            stem = rng.choice(requests).tokens[: rng.choice([0, 40, 90, rng.randrange(90)])]
            prompt = stem + rng.choices(range(3), k=rng.randint(not stem, 9))
            requests.append(rig.add(prompt, rng.randint(1, 100 - len(prompt))))
        if rng.random() < 0.05:
            rng.choice(requests).cancelled = True
        rig.step(fail=rng.random() < 0.02)
    rig.finish()
    assert all(request.over for request in requests)


def test_common_prefix_finds_a_difference_at_any_position():
    tokens = list(range(300))
    for length in range(301):
        assert common_prefix(tokens, tokens[:length]) == length
        assert common_prefix([*tokens[:length], -1, *tokens[length + 1 :]], tokens) == length


def test_a_long_prompt_comes_in_small_chunks_only_while_an_answer_is_waiting():
    rig = Rig(pause=8)
    answering = rig.add([7], length=3)
    rig.step()
    reading = rig.add(range(200))

    assert [rig.step() for _ in range(3)] == [{answering: 1, reading: 9}] * 2 + [{reading: 64}]
