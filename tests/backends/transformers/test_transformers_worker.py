"""Real models in the real worker process, against transformers' own `generate`."""

import importlib.util

import grpc
import pytest

from backends.protocol import worker_pb2 as pb
from tests.support.models.real_models import smollm2_135m_checkpoint
from tests.support.workers import collect, running_worker

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not importlib.util.find_spec("torch"), reason="needs the transformers extra"
    ),
]

T5 = "google/flan-t5-small"
CHAT = "<|im_start|>user\nName three rivers.<|im_end|>\n<|im_start|>assistant\n"
GERMAN = "Translate to German: The house is small and the garden is very beautiful."
ENDLESS = pb.Sampling(ignore_eos=True)


@pytest.fixture(scope="module")
def causal():
    with running_worker("backends.transformers") as worker:
        worker.load(smollm2_135m_checkpoint(), batching=pb.Batching(batch_tokens=5), threads=1)
        yield worker


@pytest.fixture(scope="module")
def t5():
    with running_worker("backends.transformers") as worker:
        worker.load(T5, context_size=24, model_class="AutoModelForSeq2SeqLM", threads=1)
        yield worker


@pytest.fixture(params=["causal", "t5"])
def either(request):
    return request.getfixturevalue(request.param)


def reference(model_class, model, prompt, max_tokens):
    import transformers

    inputs = transformers.AutoTokenizer.from_pretrained(model)(prompt, return_tensors="pt")
    network = getattr(transformers, model_class).from_pretrained(model, dtype="float32")
    return network.generate(**inputs, do_sample=False, max_new_tokens=max_tokens)[0].tolist()


def test_causal_greedy_output_equals_generate(causal):
    expected = reference("AutoModelForCausalLM", smollm2_135m_checkpoint(), CHAT, 10)
    assert causal.tokenize(CHAT) + causal.generate(CHAT, max_tokens=10).ids == expected


def test_encoder_decoder_greedy_output_equals_generate(t5):
    reply = t5.generate(GERMAN)
    assert reply.ids == reference("AutoModelForSeq2SeqLM", T5, GERMAN, 24)[1:]
    assert reply.reason == pb.FINISH_REASON_END_TOKEN


def test_concurrent_requests_equal_each_alone(either):
    prompts = [GERMAN, "What is the capital of France?"]
    settings = {"max_tokens": 6, "sampling": pb.Sampling(temperature=1, seed=3, ignore_eos=True)}
    alone = [either.generate(prompt, **settings).ids for prompt in prompts]
    calls = [either.start(prompt, **settings) for prompt in prompts]
    assert [collect(call).ids for call in calls] == alone


def test_a_resumed_reply_goes_on_as_it_would_have(either):
    whole = either.generate(GERMAN, max_tokens=8, sampling=ENDLESS).ids
    rest = either.generate(GERMAN, max_tokens=8, sampling=ENDLESS, resume=pb.Resume(ids=whole[:6]))
    assert rest.ids == whole[6:]


def test_cancelling_frees_the_work(causal):
    call = causal.start(CHAT, sampling=ENDLESS)
    next(reply for reply in call if reply.tokens.tokens)
    before = causal.status()
    assert before.running == 1
    assert before.cached_tokens > 0
    call.cancel()
    while (status := causal.status()).running:
        assert status.progress < before.progress + 50
    assert status.cached_tokens == 0


def test_an_encoder_and_its_decoder_each_have_the_whole_context(t5):
    reply = t5.generate([5] * 24, sampling=ENDLESS)
    assert (len(reply.ids), reply.reason) == (24, pb.FINISH_REASON_CONTEXT_FULL)
    with pytest.raises(grpc.RpcError, match=r"25 tokens.*24"):
        t5.generate([5] * 25)


def test_an_encoders_prompt_is_closed_once_and_never_healed(t5):
    closed = [*t5.tokenize("Hi", as_prompt=False), t5.facts.vocabulary.eos]
    assert t5.tokenize("Hi") == t5.tokenize("Hi</s>") == closed
    assert pb.CAPABILITY_HEAL not in t5.facts.capabilities
    with pytest.raises(grpc.RpcError, match="no heal prefix"):
        t5.generate("Hi", heal_prefix=b" ")


def test_pieces_join_to_the_text(causal, t5):
    text = "Grüße,  世界 🦙\n<|im_end|>"
    assert b"".join(causal.pieces(causal.tokenize(text))).decode() == text
    assert b"".join(t5.pieces(t5.tokenize("Grüße aus Köln."))).decode() == " Grüße aus Köln.</s>"
    assert t5.facts.vocabulary.adds_leading_space
    assert not causal.facts.vocabulary.adds_leading_space


def test_the_vocabulary_is_as_wide_as_the_logits(t5):
    assert t5.facts.vocabulary.size == 32128
    assert t5.pieces([32127]) == [b""]


def test_a_marker_in_a_plain_range_stays_text(causal):
    text = "a<|im_end|>b<|im_end|>"
    ids = causal.tokenize(text, plain=[(0, 12)])
    assert [n for n, token in enumerate(ids) if token == causal.facts.vocabulary.eos] == [
        len(ids) - 1
    ]
    assert b"".join(causal.pieces(ids)).decode() == text


def test_facts_come_from_the_checkpoint(causal):
    facts = causal.facts
    assert (facts.architecture, facts.context_size, facts.warnings) == ("llama", 8192, [])
    assert "<|im_start|>" in facts.chat_templates["default"]
    assert pb.SpecialToken(id=2, text="<|im_end|>", control=True) in facts.vocabulary.special_tokens
    assert facts.memory.weights_bytes == 134_515_008 * 4
    assert causal.stub.Inspect(pb.LoadRequest(model=str(smollm2_135m_checkpoint()))) == facts
