import random

import pytest

from backends.text.batching.cache import common_prefix
from tests.support.fake_scheduler import Rig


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
@pytest.mark.parametrize("seed", range(6))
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
