"""Fair shares of steps and slots. Time is the scheduler's own, in steps of one token."""

import random
from collections import Counter
from dataclasses import replace
from itertools import count

import pytest

from backends.text.batching.costs import KERNELS_COST, on_cpu
from tests.support.fake_scheduler import Rig

COST = on_cpu(KERNELS_COST, threads=2, width=576, has_experts=False, attends_fully=True)
FLAT = replace(COST, doubling_depth=float("inf"))
ENDLESS = 10_000

_starts = count(10, 10_000)


def text(length):
    start = next(_starts)
    return list(range(start, start + length))


def server(**sizes):
    sizes = {"capacity": 16384, "parallel": 16, "batch": 512, "slots": 64, "cost": COST} | sizes
    return Rig(**sizes)


def steps(rig, number):
    """How many tokens of each key's requests they evaluate."""
    by_key = Counter()
    for _ in range(number):
        for request, num_tokens in rig.step().items():
            by_key[request.owner.key] += num_tokens
    return by_key


def time_of_short_chat(rig, prompt=None, **owner):
    started, chat = rig.now, rig.add(prompt or text(31), 18, **owner)
    assert any(rig.step() and chat.over for _ in range(500))
    return rig.now - started


ALONE = time_of_short_chat(server())


def long_prompt(rig):
    rig.add(text(1874))


def many_choices(rig):
    prompt = text(40)
    for _ in range(128):
        rig.add(prompt, 200, request="many")


def long_replies(rig):
    for _ in range(rig.parallel + 2):
        rig.add(text(10), ENDLESS)


@pytest.mark.parametrize("load", [long_prompt, many_choices, long_replies])
@pytest.mark.parametrize("parallel", [1, 16])
@pytest.mark.parametrize("key", ["", "another"])
def test_a_short_chat_takes_at_most_five_times_as_long_as_alone(load, parallel, key):
    rig = server(parallel=parallel)
    load(rig)
    while rig.now < 100:
        rig.step()

    assert time_of_short_chat(rig, key=key) < 5 * ALONE


@pytest.mark.parametrize("num_shared", [10, 40, 100])
def test_a_short_chat_waits_only_for_the_prefix_that_it_shares(num_shared):
    rig, prefix = server(), text(num_shared)
    for _ in range(6):
        rig.add(text(1000), key="agents")
    rig.add(prefix + text(1000), key="agents")
    prompt = prefix + text(5)

    assert time_of_short_chat(rig, prompt) < 4 * time_of_short_chat(server(), prompt)


def test_prompts_share_the_steps_by_key_and_then_by_request():
    rig = server(cost=replace(FLAT, step_tokens=8))
    many = [rig.add(text(400), key="many") for _ in range(3)]
    rig.add(text(400), key="one")

    assert steps(rig, 24) == {"many": 96, "one": 96}
    assert [len(rig.scheduler.running[request].tokens) for request in many] == [32] * 3


def test_a_prompt_gets_half_of_the_time_beside_a_reply_and_all_of_it_afterwards():
    rig = server(cost=FLAT)
    rig.add([7], 61, key="reply")
    rig.step()
    rig.add(text(1000), key="prompt")

    assert steps(rig, 60) == {"reply": 60, "prompt": 60 / FLAT.per_prompt_token}
    assert steps(rig, 1) == {"prompt": FLAT.step_tokens}


def test_the_prompts_of_one_request_are_not_held_back_for_its_own_replies():
    rig = server(cost=FLAT)
    rig.add([7], 100, request="both")
    rig.step()
    reading = rig.add(text(500), request="both")

    assert [rig.step()[reading] for _ in range(3)] == [FLAT.tokens_in_a_pause] * 3


def test_a_step_deep_in_a_prompt_takes_fewer_tokens():
    rig = server()
    rig.add(text(1500))
    first, *_, last, _ = iter(lambda: sum(rig.step().values()), 0)

    assert first == COST.step_tokens > 1.5 * last


def test_the_many_replies_of_a_key_take_turns_in_a_bounded_part_of_the_step():
    rig = server(parallel=40)
    many = [rig.add([n], ENDLESS, key="many") for n in range(24)]
    assert steps(rig, 2) == {"many": 48}
    rig.add([99], ENDLESS, key="one")

    assert steps(rig, 10) == {"many": 10 * COST.answers_in_a_share, "one": 10}
    assert {request.num_draws for request in many} == {2 + 5}


def test_slots_are_divided_by_key_and_then_by_request():
    rig = server(parallel=8)
    for key, request in (("a", 1), ("a", 2), ("b", 3)):
        for _ in range(20):
            rig.add(text(3), ENDLESS, key=key, request=request)
        steps(rig, 3)

    assert Counter(one.owner.request for one in rig.scheduler.running) == {1: 2, 2: 2, 3: 4}


def test_a_reply_that_gives_way_reads_nothing_again():
    rig = server(parallel=1)
    long = rig.add(prompt := text(400), 100)
    steps(rig, 10)
    time_of_short_chat(rig)
    assert not long.over
    rig.finish()

    assert rig.num_evaluated == (400 + 99) + (31 + 17)
    assert long.tokens == server().run(prompt, 100).tokens


def test_in_a_full_cache_a_long_request_loses_only_the_cells_that_a_short_one_needs():
    rig = server(capacity=600)
    long = rig.add(text(570), 30)
    while not long.num_draws:
        rig.step()
    before, short = rig.num_evaluated, rig.add(text(31), 2)
    steps(rig, 2)
    assert short.over
    rig.finish()

    assert rig.num_evaluated - before == 29 + 32 + (570 + 32 - 600)


def test_a_state_that_would_be_lost_whole_is_not_given_up_in_mid_prompt():
    rig = server(parallel=1, slots=1, recurrent=True)
    rig.add(text(1000))
    steps(rig, 3)
    time_of_short_chat(rig)

    assert rig.num_evaluated == 1000 + 31 + 17


def test_a_short_request_passes_one_that_waits_for_room_in_the_cache():
    rig = server(capacity=2400)
    rig.add(text(1400), 300)
    steps(rig, 15)
    waiting = rig.add(text(1400))

    assert time_of_short_chat(rig) < 2 * ALONE
    assert list(rig.scheduler.waiting) == [waiting]


def test_equal_replies_beyond_the_slots_wait_their_turn_and_displace_nobody():
    rig = server(parallel=4, slots=4)
    for _ in range(12):
        rig.add(text(30), 80)
    rig.finish()

    assert rig.num_evaluated == 12 * (30 + 79)


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 20))]
)
def test_long_work_ends_under_any_stream_of_other_work_and_replies_as_if_alone(seed):
    rng = random.Random(seed)
    kind = rng.choice([{}, {}, {"recurrent": True}, {"window": 8}])
    capacity, batch = rng.choice([150, 200, 1000]), rng.choice([4, 16, 100])
    rig = Rig(capacity, rng.randint(1, 5), batch, rng.randint(1, 8), **kind)
    keys, others, stem = "abc"[: rng.randint(1, 3)], [], text(60)

    def keep_busy():
        others[:] = [other for other in others if not other.over]
        while len(others) < 6:
            prompt = stem[: rng.choice([0, 0, 40])] + text(rng.randint(1, 20))
            owner = {"key": rng.choice(keys), "request": object()}
            length = rng.choice([1, 1, 5, 30])
            others.extend(rig.add(prompt, length, **owner) for _ in range(rng.choice([1, 1, 4])))
        rig.step()

    for _ in range(20):
        keep_busy()
    asked = [(stem + text(80), 5), (text(5), 140)]
    long = [rig.add(*one, key=rng.choice(keys)) for one in asked]
    while not all(request.over for request in long):
        keep_busy()
        assert rig.now < 20_000

    assert [one.tokens for one in long] == [Rig().run(*one).tokens for one in asked]
