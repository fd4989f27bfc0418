"""Drafting changes the number of steps and nothing else."""

import random
from contextlib import contextmanager
from pathlib import Path

import pytest

from backends.llama import native
from backends.llama.context import Context
from backends.llama.engine import LlamaEngine
from backends.llama.memory.sizing import choose_sizes
from backends.llama.model.header import read_header
from backends.llama.model.vocabulary import LlamaVocabulary
from backends.llama.model.weights import load_weights
from backends.protocol import worker_pb2 as pb
from backends.text.batching.costs import CPU_COST, choose_draft_lengths
from backends.text.batching.ngrams import NgramDrafter
from backends.text.batching.speculation import Speculator
from backends.text.generation import Generation
from tests.support.models.puppet import sentencepiece_vocab, write_puppet
from tests.support.models.random_model import ARCHITECTURES, write_random_model
from tests.support.workers import collect, running_worker

EXACT = pb.Attention(flash=False, cache_type_k="f32", cache_type_v="f32")
# A bias makes noise repeat itself often enough to be drafted, and often enough to be wrong.
REPETITIVE = {"logit_bias": {65: 9, 66: 7}, "temperature": 0.8}


def test_a_repeat_is_drafted_further_the_longer_it_has_run():
    text = list(range(100, 200))
    short, long = (NgramDrafter([*text, 7, *text[:length]]).draft() for length in (2, 30))

    assert short.tokens == [102]
    assert long.tokens == text[30 : 30 + len(long.tokens)]
    assert len(long.tokens) > 10
    assert NgramDrafter(text).draft().tokens == []


def test_a_short_cycle_is_drafted_past_the_end_of_the_text():
    assert NgramDrafter([1, 2, 3] * 20).draft().tokens[:7] == [1, 2, 3, 1, 2, 3, 1]


def test_drafting_backs_off_where_it_misses():
    rng = random.Random(0)
    tokens = [rng.randrange(8) for _ in range(200)]
    drafter, drafted = NgramDrafter(tokens), 0
    for _ in range(500):
        tokens.append(rng.randrange(8))
        drafted += choose_draft_lengths([drafter.draft().chances], 1, 48, CPU_COST)[0]

    assert drafted < 10


def test_under_load_a_draft_has_to_be_surer():
    chances = [0.85**n for n in range(1, 13)]

    def length_beside(others, room=48):
        return choose_draft_lengths([chances] + [[]] * others, 1 + others, room, CPU_COST)[0]

    assert length_beside(0) > length_beside(2) > length_beside(63) == 0
    assert length_beside(0, room=3) == 3


@contextmanager
def loaded(model, /, **drafting):
    with running_worker("backends.llama") as worker:
        worker.load(model, threads=1, context_size=256, attention=EXACT, drafting=drafting)
        yield worker


def replies(worker, together, **sampling):
    def start(seed):
        settings = pb.Sampling(seed=seed, **sampling)
        return worker.start([seed] * 5, sampling=settings, max_tokens=150, end_tokens=[])

    calls = list(map(start, range(3))) if together else map(start, range(3))
    return [collect(call).ids for call in calls]


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_drafted_equals_plain(tmp_path, architecture):
    model = write_random_model(tmp_path / "model.gguf", architecture)
    sampling = REPETITIVE | {"frequency_penalty": 0.01}
    with loaded(model, off=True) as plain, loaded(model) as drafting:
        expected = replies(plain, together=False, **sampling)

        assert replies(drafting, together=False, **sampling) == expected
        assert replies(drafting, together=True, **sampling) == expected
        status = drafting.status()
        assert plain.status().drafted_tokens == 0
    if architecture == "mamba":
        assert status.drafted_tokens == 0
    else:
        assert 0 < status.accepted_draft_tokens < status.drafted_tokens


def test_a_draft_model_saves_steps_on_text_that_never_repeats(tmp_path):
    script = [f" w{number}" for number in range(30)]
    model = write_puppet(tmp_path / "model.gguf", script)
    # It agrees with the model except after " w10".
    draft = write_puppet(tmp_path / "draft.gguf", script, after={" w10": " w3"})
    with loaded(model, model=str(draft)) as worker:
        before = worker.status().progress
        reply = worker.generate("x")

        status = worker.status()
        assert reply.text == "".join(script) + "<|endoftext|>"
        assert (worker.facts.warnings, status.progress - before < 12) == ([], True)
        assert 20 < status.accepted_draft_tokens < status.drafted_tokens


@pytest.mark.parametrize(("file", "why"), [("other.gguf", "vocabulary"), ("no.gguf", "no file")])
def test_a_draft_model_that_cannot_be_used_is_a_warning(tmp_path, file, why):
    write_puppet(tmp_path / "other.gguf", ["Hi"], vocab=sentencepiece_vocab())
    with loaded(
        write_puppet(tmp_path / "model.gguf", ["Hi"]), model=str(tmp_path / file)
    ) as worker:
        assert why in worker.facts.warnings[0]
        assert worker.generate("x").text.startswith("Hi")


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_books_stay_right_through_drafts_cancels_and_a_full_cache(tmp_path, architecture):
    native.start()
    path = Path(write_random_model(tmp_path / "model.gguf", architecture))
    request = pb.LoadRequest(context_size=256, threads=1, batching={"cache_tokens": 256})
    header = read_header(path)
    sizes = choose_sizes(request, header, free_ram=2**32, free_gpu=0)
    model = load_weights(path, request.placement, lambda: None)
    vocabulary = LlamaVocabulary(model, header)
    context = Context(model, request, sizes)
    speculator = Speculator(CPU_COST) if context.can_share else None
    engine, rng, generations = (
        LlamaEngine(context, sizes, CPU_COST, speculator),
        random.Random(0),
        [],
    )

    while len(generations) < 30 or engine.has_work():
        if len(generations) < 30 and rng.random() < 0.2:
            prompt = pb.TokenIds(ids=[65] * rng.randrange(1, 90) + [rng.randrange(9)])
            sampling = pb.Sampling(seed=len(generations), **REPETITIVE)
            asked = pb.GenerateRequest(token_ids=prompt, sampling=sampling, max_tokens=80)
            generations.append(Generation(asked, vocabulary, 256))
            engine.add(generations[-1])
        if generations and rng.random() < 0.05:
            rng.choice(generations).cancelled = True
        engine.step()
        engine.check_integrity()

    finished = [generation for generation in generations if not generation.cancelled]
    assert {generation.num_reply_tokens for generation in finished} == {80}
