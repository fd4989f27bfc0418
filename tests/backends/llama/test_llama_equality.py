"""On the real model, no optimisation changes a greedy reply, except where two tokens nearly tie."""

import pytest

from tests.support.models.real_models import smollm2_135m
from tests.support.workers import collect, running_worker

pytestmark = pytest.mark.slow

# Q8_0 rounds each layer's input to 8 bits, so another order of sums moves a logit by this much.
NEAR_TIE = 0.5
LENGTH = 40
SYSTEM = (
    "<|im_start|>system\nYou are a careful assistant who answers in full sentences.<|im_end|>\n"
)
CODE = "def total(items):\n    result = 0\n    for item in items:\n        result += item.price\n"
TASKS = [
    f"Repeat this code exactly:\n```python\n{CODE}    return result\n```",
    "Count from 1 to 30.",
    "Why do leaves fall in autumn?",
    "Write the word 'ha' twenty times.",
]
PROMPTS = [f"{SYSTEM}<|im_start|>user\n{task}<|im_end|>\n<|im_start|>assistant\n" for task in TASKS]


@pytest.fixture(scope="module")
def expected():
    """Each prompt alone, undrafted, on a worker that has seen nothing."""
    replies = []
    for prompt in PROMPTS:
        with running_worker("backends.llama") as worker:
            worker.load(smollm2_135m(), threads=1, context_size=256, drafting={"off": True})
            replies.append(worker.generate(prompt, max_tokens=LENGTH, top_logprobs=8))
    return replies


def assert_same_up_to_near_ties(replies, expected):
    num_equal = 0
    for reply, plain in zip(replies, expected, strict=True):
        for token, reference in zip(reply.tokens, plain.tokens, strict=False):
            if token.id != reference.id:
                floor = reference.top[0].logprob - NEAR_TIE
                tied = [rival.id for rival in reference.top if rival.logprob > floor]
                assert token.id in tied, (reply.text, plain.text)
                break
            num_equal += 1
        else:
            assert reply.ids == plain.ids
    assert num_equal > sum(len(plain.ids) for plain in expected) / 2


def test_batched_equals_alone_and_cached_equals_cold(expected):
    with running_worker("backends.llama") as worker:
        worker.load(smollm2_135m(), threads=1, context_size=256, drafting={"off": True})
        calls = [worker.start(prompt, max_tokens=LENGTH) for prompt in PROMPTS]
        batched = list(map(collect, calls))
        cached = [worker.generate(prompt, max_tokens=LENGTH) for prompt in PROMPTS]

        assert [reply.cached + 1 for reply in cached] == [len(worker.tokenize(p)) for p in PROMPTS]
    assert_same_up_to_near_ties(batched, expected)
    assert_same_up_to_near_ties(cached, expected)


@pytest.mark.parametrize("with_model", [False, True], ids=["n-grams", "draft model"])
def test_drafted_equals_plain(expected, with_model):
    drafting = {"model": str(smollm2_135m())} if with_model else {}
    with running_worker("backends.llama") as worker:
        worker.load(smollm2_135m(), threads=1, context_size=256, drafting=drafting)
        drafted = [worker.generate(prompt, max_tokens=LENGTH) for prompt in PROMPTS]

        assert worker.status().accepted_draft_tokens > (60 if with_model else 15)
    assert_same_up_to_near_ties(drafted, expected)
