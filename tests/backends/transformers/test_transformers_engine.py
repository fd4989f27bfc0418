import numpy as np
import pytest

from backends.protocol import worker_pb2 as pb
from backends.text.batching.costs import CPU_COST
from backends.text.generation import Generation
from backends.text.vocabulary import Vocabulary
from backends.transformers.engine import TurnTakingEngine

POISON = 9


class Digits(Vocabulary):
    def __init__(self):
        super().__init__([b"%d" % n for n in range(10)], pb.Vocabulary())

    def encode(self, text):
        return [int(digit) for digit in text]

    def frame(self, ids):
        return ids


class Counting:
    num_cached_tokens = 0

    def evaluate(self, tokens):
        if tokens[-1] == POISON:
            raise MemoryError("no room")
        return np.eye(10, dtype=np.float32)[tokens[-1] + 1]


def start(prompts, parallel, **fields):
    engine = TurnTakingEngine(lambda _: Counting(), parallel)
    requests = [
        pb.GenerateRequest(token_ids={"ids": ids}, max_tokens=2, **fields) for ids in prompts
    ]
    generations = [Generation(request, Digits(), 16) for request in requests]
    for generation in generations:
        engine.add(generation)
    return engine, generations


def turns(engine, generations):
    order = []
    while engine.has_work():
        order += map(generations.index, engine.step())
    return order


def test_requests_take_turns_and_those_beyond_parallel_wait():
    assert turns(*start([[0], [2], [4]], parallel=2)) == [0, 1, 0, 1, 2, 2]


def test_a_request_cancelled_while_it_waits_never_runs():
    engine, generations = start([[0], [2]], parallel=1)
    engine.step()
    generations[1].cancelled = True
    assert turns(engine, generations) == [0]


def test_an_exception_fails_only_its_own_request():
    engine, (failed, fine) = start([[POISON], [2]], parallel=2)
    assert turns(engine, [failed, fine]) == [0, 1, 1]
    assert "MemoryError: no room" in str(failed.outcome)
    assert fine.tokens == [2, 3, 4]


def test_the_choices_of_one_request_count_as_one_and_give_up_a_slot():
    engine, many = start([[0]] * 6, parallel=3, caller={"serial": 1})
    engine.step()
    engine.add(
        short := Generation(pb.GenerateRequest(token_ids={"ids": [4]}, max_tokens=2), Digits(), 16)
    )

    assert turns(engine, [short, *many])[:4].count(0) == 2
    assert [generation.tokens for generation in many] == [[0, 1, 2]] * 6


class Reading:
    """Reads 100 tokens at a time, and adds them to `counts`."""

    def __init__(self, counts):
        self.num_cached_tokens, self._counts = 0, counts

    def evaluate(self, tokens):
        self._counts.append(min(100, len(tokens) - self.num_cached_tokens))
        self.num_cached_tokens += self._counts[-1]
        return np.eye(10, dtype=np.float32)[1] if self.num_cached_tokens == len(tokens) else None


@pytest.mark.parametrize(("context_size", "passes"), [(4000, True), (2200, False)])
def test_a_short_request_passes_a_long_one_whose_cache_can_be_kept(context_size, passes):
    counts = []
    engine = TurnTakingEngine(lambda _: Reading(counts), 1, CPU_COST, 100, context_size)
    long, short = (
        Generation(pb.GenerateRequest(token_ids={"ids": ids}, max_tokens=most), Digits(), 4000)
        for ids, most in [([1] * 2000, 190), ([2] * 200, 5)]
    )
    engine.add(long)
    for _ in range(30):
        engine.step()
    engine.add(short)
    engine.step()

    assert long.timing.has_turn != passes
    assert (turns(engine, [long, short])[-1] == 0) == passes
    assert sum(counts) == len(long.tokens) + len(short.tokens) - 2
