import math
import random

import grpc
import pytest

from backends.protocol import worker_pb2 as pb
from tests.support.models.random_model import ARCHITECTURES, write_random_model
from tests.support.models.real_models import smollm2_135m
from tests.support.workers import collect, running_worker

CONTEXT = 256
# In full precision, batching changes the logits by rounding alone.
EXACT = pb.Attention(flash=False, cache_type_k="f32", cache_type_v="f32")


@pytest.fixture(scope="module", params=ARCHITECTURES)
def worker(request, tmp_path_factory):
    """Its cache holds one full request, so that several must wait or be set aside.

    It saves no states, so what has left the cache is gone.
    """
    model = write_random_model(tmp_path_factory.mktemp("model") / "model.gguf", request.param)
    batching = pb.Batching(batch_tokens=32, parallel=4, cache_tokens=CONTEXT, checkpoint_bytes=0)
    with running_worker("backends.llama") as worker:
        worker.load(model, threads=1, context_size=CONTEXT, batching=batching, attention=EXACT)
        yield worker


@pytest.fixture
def slow_worker(tmp_path):
    """One request at a time and one token a step, with a context that takes long to fill."""
    with running_worker("backends.llama") as worker:
        model = write_random_model(tmp_path / "model.gguf")
        worker.load(model, threads=1, context_size=100_000, batching=pb.Batching(batch_tokens=1))
        yield worker


def noise(seed, length):
    return random.Random(seed).choices(range(256), k=length)


def start(worker, prompt, length=20, **fields):
    fields.setdefault("sampling", pb.Sampling(temperature=1, seed=5))
    return worker.start(prompt, max_tokens=length, end_tokens=[], top_logprobs=0, **fields)


def cold(worker, prompt, length=20):
    """A request that fills the whole cache leaves nothing else in it."""
    collect(start(worker, [256] * (CONTEXT - 1)))
    reply = collect(start(worker, prompt, length))
    assert reply.cached == 0
    return reply


def assert_same(tokens, expected):
    assert [token.id for token in tokens] == [token.id for token in expected]
    logprobs = [token.logprob for token in expected]
    assert [token.logprob for token in tokens] == pytest.approx(logprobs, abs=5e-3)


def wait_for(worker, condition):
    while not condition(status := worker.status()):
        pass
    return status


def test_the_model_depends_on_its_distant_history(worker):
    one, other = (cold(worker, [first, *noise(0, 40)]).tokens for first in (1, 2))
    with pytest.raises(AssertionError):
        assert_same(one, other)


@pytest.mark.parametrize(
    ("common", "length"), [(0, 10), (40, 70), pytest.param(0, 200, marks=pytest.mark.slow)]
)
def test_requests_together_answer_as_each_alone_even_when_the_cache_overflows(
    worker, common, length
):
    prompts = [noise(9, common) + noise(seed, 3 + 7 * seed) for seed in range(5)]
    alone = [cold(worker, prompt, length) for prompt in prompts]
    calls = [start(worker, prompt, length) for prompt in prompts]
    for call, expected in zip(calls, alone, strict=True):
        assert_same(collect(call).tokens, expected.tokens)


def test_the_next_turn_reuses_the_cache_and_answers_as_if_cold(worker):
    prompt = noise(1, 60)
    turn = prompt + cold(worker, prompt).ids + noise(2, 10)
    warm = collect(start(worker, turn))
    assert warm.cached == 79
    assert_same(warm.tokens, cold(worker, turn).tokens)


@pytest.mark.parametrize("common", [20, 55, 119])
def test_an_edited_conversation_answers_as_if_cold(worker, common):
    # The third evicts the first, and runs on into cells that have left the second's window.
    cold(worker, noise(7, 60), 1)
    collect(start(worker, noise(1, 120), 1))
    collect(start(worker, noise(8, 135), 1))
    edited = [*noise(1, common), 257, 257]
    warm = collect(start(worker, edited))
    possible = {"llama": {common}, "gemma3": {0, common}, "mamba": {0}}
    assert warm.cached in possible[worker.facts.architecture]
    assert_same(warm.tokens, cold(worker, edited).tokens)


@pytest.mark.parametrize("extra", [{"repeat_penalty": 1.5, "presence_penalty": 1}, {"mirostat": 2}])
def test_a_resumed_reply_equals_the_uninterrupted_one(worker, extra):
    sampling = pb.Sampling(
        temperature=1, seed=3, repeat_last_n=-1, mirostat_tau=3, mirostat_eta=0.5, **extra
    )
    whole = collect(start(worker, noise(3, 9), 30, sampling=sampling))
    for cut in (1, 17, 30):
        resume = pb.Resume(ids=whole.ids[:cut], sampler_state=whole.tokens[cut - 1].sampler_state)
        rest = collect(start(worker, noise(3, 9), 30, sampling=sampling, resume=resume))
        assert_same(rest.tokens, whole.tokens[cut:])
        assert rest.reason == pb.FINISH_REASON_MAX_TOKENS


def test_a_reply_ends_at_a_full_context_and_a_full_prompt_is_refused(worker):
    reply = worker.generate(noise(4, CONTEXT - 5), end_tokens=[])
    assert (len(reply.ids), reply.reason) == (5, pb.FINISH_REASON_CONTEXT_FULL)
    with pytest.raises(grpc.RpcError, match=f"300 tokens.*context of {CONTEXT}") as refusal:
        worker.generate(noise(4, 300))
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_logprobs_are_a_distribution_led_by_the_greedy_token(worker):
    reply = worker.generate([1, 2], max_tokens=3, top_logprobs=worker.facts.vocabulary.size)
    assert len(reply.tokens) == 3
    for token in reply.tokens:
        logprobs = [rival.logprob for rival in token.top]
        assert (token.id, token.logprob) == (token.top[0].id, logprobs[0])
        assert logprobs == sorted(logprobs, reverse=True)
        assert sum(map(math.exp, logprobs)) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("prompt_length", [1, 90_000])
def test_a_cancelled_request_stops_while_answering_reading_or_queued(slow_worker, prompt_length):
    running = slow_worker.start([1] * prompt_length, end_tokens=[])
    wait_for(slow_worker, lambda status: status.cached_tokens > 5)
    queued = slow_worker.start([2], end_tokens=[])
    wait_for(slow_worker, lambda status: status.waiting == 1)
    queued.cancel()
    assert wait_for(slow_worker, lambda status: not status.waiting).running == 1
    running.cancel()
    assert wait_for(slow_worker, lambda status: not status.running).cached_tokens < 50_000
    assert len(slow_worker.generate([3], max_tokens=2, end_tokens=[]).ids) == 2


@pytest.mark.slow
def test_a_real_model_answers_rightly_alone_together_and_from_its_cache():
    answers = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo"}
    turn = "<|im_start|>user\nWhat is the capital of {}?<|im_end|>\n<|im_start|>assistant\n"
    with running_worker("backends.llama") as worker:
        worker.load(smollm2_135m(), threads=1, context_size=256)
        # Seven tokens are the sentence. What follows it is a near tie, which rounding decides.
        calls = [worker.start(turn.format(country), max_tokens=7) for country in answers]
        for (country, capital), together in zip(answers.items(), map(collect, calls), strict=True):
            alone = worker.generate(turn.format(country), max_tokens=7)
            assert capital in alone.text
            assert alone.ids == together.ids
            assert alone.cached == len(worker.tokenize(turn.format(country))) - 1
