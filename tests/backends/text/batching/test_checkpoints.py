"""Hybrid, recurrent and sliding-window models reuse their cache, and answer as a cold one does."""

import random

import pytest

from backends.llama import native
from backends.llama.model.header import read_header
from backends.llama.model.vocabulary import LlamaVocabulary
from backends.llama.model.weights import vocabulary_only
from backends.protocol import worker_pb2 as pb
from backends.text.batching.boundaries import Boundaries
from tests.support.engine_rig import OPENING, Rig, cold_comparison, message, reply_of, words
from tests.support.models.miniature import write_miniature

SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("gemma3", "gpt-oss", "mamba2")]


@pytest.fixture(scope="module", params=["qwen35", "gemma4", *SLOW])
def path(request, tmp_path_factory):
    return write_miniature(tmp_path_factory.mktemp("model") / "model.gguf", request.param)


@pytest.fixture(scope="module")
def warm(path):
    return Rig(path)


@pytest.fixture(scope="module")
def assert_as_if_cold(path):
    return cold_comparison(path)


def test_a_turn_that_drops_the_reasoning_goes_on_from_the_last_prompt(warm, assert_as_if_cold):
    history = message("system", words(90)) + message("user", words(120))
    for _ in range(3):
        before = warm.run(history + OPENING, 100)  # far longer than the window
        history += message("assistant", reply_of(before)[-9:]) + message("user", words(40))

        after = warm.run(history + OPENING)

        assert after.num_cached_tokens >= before.num_prompt_tokens - 3  # all but "\n<think>\n"
        assert_as_if_cold(after)


def test_an_edited_message_goes_back_to_the_message_before(warm, assert_as_if_cold):
    system = message("system", words(200))
    warm.run(system + message("user", words(150)) + OPENING)

    edited = warm.run(system + message("user", words(150)) + OPENING)

    assert edited.num_cached_tokens >= 200
    assert_as_if_cold(edited)


def test_a_prefix_inside_a_message_is_kept_once_it_has_been_shared(warm, assert_as_if_cold):
    document = words(200)
    *_, third = (warm.run(message("user", document + words(150)) + OPENING) for _ in range(3))

    assert third.num_cached_tokens >= 200
    assert_as_if_cold(third)


def test_conversations_that_take_turns_in_one_slot_all_stay_cached(path, assert_as_if_cold):
    rig, histories = Rig(path), [message("user", words(150)) for _ in range(3)]
    firsts = [rig.run(history + OPENING, 80) for history in histories]

    for first, history in zip(firsts, histories, strict=True):
        second = rig.run(history + message("assistant", "yes") + message("user", "and") + OPENING)

        assert second.num_cached_tokens >= first.num_prompt_tokens - 3
        assert_as_if_cold(second)
    assert rig.context.num_slots == 1


def test_requests_behind_one_new_prompt_read_it_once(warm, assert_as_if_cold):
    document = words(400)
    requests = [
        warm.add(message("user", f"{document}{n}{words(30)}") + OPENING, 90) for n in range(5)
    ]
    warm.finish()

    assert [request.num_cached_tokens >= 400 for request in requests] == [False] + [True] * 4
    assert warm.context.num_slots >= 5
    for request in requests:
        assert_as_if_cold(request)


@pytest.mark.parametrize("num_steps", [1, 80], ids=["in its prompt", "in its reply"])
def test_a_request_that_gives_up_the_only_slot_is_swapped_out_and_reads_nothing_again(
    path, assert_as_if_cold, num_steps
):
    rig, system = Rig(path, batching={"parallel": 1, "batch_tokens": 320}), message("system", "Hi")
    decode, sizes = rig.context.decode, []

    def counting(chunks):
        sizes.extend(
            len(c.tokens) - max(0, c.num_logits - 1) for c in chunks if c.generation is long
        )
        return decode(chunks)

    rig.context.decode = counting
    long = rig.add(system + words(500) + OPENING, 240)
    for _ in range(num_steps):
        rig.step()
    short = rig.add(system + message("user", words(20)) + OPENING)
    while not short.over:
        rig.step()
    assert not long.over
    rig.finish()

    assert sum(sizes) < len(long.tokens)
    assert_as_if_cold(short)
    assert_as_if_cold(long)


@pytest.mark.slow
@pytest.mark.parametrize("num_states", [0.5, 3.5])
def test_saved_states_stay_within_their_budget(warm, num_states):
    warm.run(message("user", words(100)) + OPENING)
    state_bytes = max(
        warm.context.state_bytes(n, partial=True) for n in range(warm.context.num_slots)
    )
    budget = int(num_states * state_bytes)
    rig, history = Rig(warm.path, batching={"checkpoint_bytes": budget}), ""
    for _ in range(6):
        rig.run(message("user", words(100)) + OPENING)
    for _ in range(3):
        history += message("user", words(100))
        last = rig.run(history + OPENING, 900)

    assert bool(last.num_cached_tokens) == (num_states > 1)
    assert rig.engine.status().memory.checkpoint_bytes <= budget


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_any_mix_of_branches_cancels_and_evictions_answers_as_if_cold(
    path, assert_as_if_cold, seed
):
    rng = random.Random(seed)
    batching = {"cache_tokens": 700, "parallel": 3, "batch_tokens": 96}
    rig = Rig(
        path, context_size=600, batching=batching | {"checkpoint_bytes": 2**20 * (2 + seed * 9)}
    )
    conversations, requests = [[]], []
    while len(requests) < 30:
        if rng.random() < 0.15:
            stem = rng.choice(conversations)[: rng.choice([1, 3, 5])]
            conversations.append([*stem, message("user", words(rng.randrange(5, 70)))])
            requests.append(rig.add("".join(conversations[-1]) + OPENING, rng.randrange(1, 90)))
        if requests and rng.random() < 0.02:
            rng.choice(requests).cancelled = True
        rig.step()
    rig.finish()

    finished = [request for request in requests if request.outcome == pb.FINISH_REASON_MAX_TOKENS]
    assert sum(bool(request.num_cached_tokens) for request in finished) > 8
    for request in finished:
        assert_as_if_cold(request)


@pytest.mark.slow
def test_a_cache_that_grows_in_mid_reply_keeps_what_it_holds(path, assert_as_if_cold):
    rig = Rig(path)
    history = message("user", words(4000))
    first = rig.add(history + OPENING, 150)
    rig.step()
    assert rig.context.shape.num_cells == 4096

    rig.finish()
    second = rig.run(history + message("assistant", "yes") + message("user", "and") + OPENING)

    assert rig.context.shape.num_cells == 8192
    assert second.num_cached_tokens >= first.num_prompt_tokens - 3
    assert_as_if_cold(first)
    assert_as_if_cold(second)


@pytest.mark.parametrize(
    ("kept", "dropped"),
    [
        ("<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant", "\n<think>\n"),
        ("<|im_start|>user Hi", "<|im_start|>assistant"),
        ("User: A question that is long enough. Assistant", ": (hmm) "),
    ],
    ids=["a role", "no end token", "no marker"],
)
def test_the_last_checkpoint_lies_before_what_the_next_turn_may_drop(tmp_path, kept, dropped):
    native.start()
    model = write_miniature(tmp_path / "model.gguf", "mamba2")
    with vocabulary_only(model) as loaded:
        vocabulary = LlamaVocabulary(loaded, read_header(model))
        *_, last = Boundaries(vocabulary)(vocabulary.encode(kept + dropped), 0)

        assert last == len(vocabulary.encode(kept))
