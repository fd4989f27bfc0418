"""Grammars in a real worker, on a model whose own preferences are noise."""

import json

import grpc
import numpy as np
import pytest
from llguidance import LLMatcher

from backends.protocol import worker_pb2 as pb
from backends.text.constraint import Constraint, Grammars
from backends.text.generation import Generation
from backends.text.vocabulary import Vocabulary
from tests.support.models.puppet import byte_vocab, sentencepiece_vocab, write_puppet
from tests.support.workers import running_worker

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 5},
        "größe <s>": {"type": "integer", "minimum": 3, "maximum": 40},
        "kind": {"enum": ["fish", "fowl"]},
    },
    "required": ["name", "größe <s>", "kind"],
    "additionalProperties": False,
    "x-guidance": {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "},
}
GRAMMAR = LLMatcher.grammar_from_json_schema(SCHEMA)
AMBIGUOUS = 'start: a\na: a a | /[a-z ]/ | "(" a ")"'
VOCABS = {"bpe": byte_vocab(), "sentencepiece": sentencepiece_vocab()}


def noise(seed, **more):
    return pb.Sampling(seed=seed, temperature=100, **more)


def text_of(reply):
    return b"".join(token.piece for token in reply.tokens[:-1]).decode()


@pytest.fixture(scope="module", params=VOCABS)
def worker(request, tmp_path_factory):
    vocab = VOCABS[request.param].with_user_defined("<over>").with_control("<call>")
    model = write_puppet(tmp_path_factory.mktemp("model") / "m.gguf", ["Hi"], vocab=vocab)
    with running_worker("backends.llama") as worker:
        worker.load(model, threads=1)
        worker.vocab = vocab
        yield worker


@pytest.mark.parametrize("fields", [{}, {"top_logprobs": 0}], ids=["forced", "drawn"])
def test_every_reply_follows_the_schema(worker, fields):
    for seed in range(10):
        reply = worker.generate("x", constraint=GRAMMAR, sampling=noise(seed), **fields)

        document = json.loads(text_of(reply))
        assert reply.reason == pb.FINISH_REASON_END_TOKEN
        assert list(document) == SCHEMA["required"]
        assert 3 <= document["größe <s>"] <= 40
        controls = {token.id for token in worker.facts.vocabulary.special_tokens if token.control}
        assert controls.isdisjoint(reply.ids[:-1])


def test_forced_tokens_take_no_step_of_their_own_unless_logprobs_are_asked_for(worker):
    def steps(**fields):
        before = worker.status().progress
        reply = worker.generate("x", constraint='start: /[ab]/ "0123456789" /[ab]/', **fields)
        assert text_of(reply)[1:-1] == "0123456789"
        return worker.status().progress - before

    assert steps() <= 4
    assert steps(top_logprobs=0) >= 12


def test_max_tokens_cuts_a_forced_run(worker):
    reply = worker.generate("x", constraint='start: "0123456789"', max_tokens=4)

    assert (reply.text, reply.reason) == ("0123", pb.FINISH_REASON_MAX_TOKENS)


def test_a_reply_resumes_anywhere(worker):
    whole = worker.generate("x", constraint=GRAMMAR, sampling=noise(1))

    for done in range(0, len(whole.ids), 3):
        resume = pb.Resume(ids=whole.ids[:done])
        rest = worker.generate("x", constraint=GRAMMAR, sampling=noise(1), resume=resume)
        assert rest.ids == whole.ids[done:]


@pytest.mark.parametrize("grammar", [GRAMMAR, 'start: "{" /[a-z]/'], ids=["json", "lark"])
def test_the_healed_space_comes_before_the_grammar(worker, grammar):
    reply = worker.generate("x", constraint=grammar, heal_prefix=b" ", sampling=noise(0))

    assert text_of(reply).startswith(" {")


def test_an_end_token_that_is_ordinary_text_cannot_cut_a_string_short(worker):
    over = worker.vocab.id_of("<over>")
    eager = pb.Sampling(logit_bias={over: 100, worker.vocab.token_for(b"a"): 50})

    reply = worker.generate("x", constraint="start: /.{8}/", end_tokens=[over], sampling=eager)

    assert reply.text == "aaaaaaaa<over>"


def test_a_grammar_may_name_a_control_token_and_ends_despite_ignore_eos(worker):
    grammar = f'start: <[{worker.vocab.id_of("<call>")}]> "a"'

    reply = worker.generate(
        "x", constraint=grammar, sampling=noise(0, ignore_eos=True), top_logprobs=0
    )

    assert (text_of(reply), reply.reason) == ("<call>a", pb.FINISH_REASON_END_TOKEN)


@pytest.mark.slow
def test_a_costly_grammar_holds_up_only_its_own_reply(worker):
    a = worker.vocab.token_for(b"a")
    fields = {"sampling": pb.Sampling(logit_bias={a: 100}), "resume": pb.Resume(ids=[a] * 250)}
    costly = worker.start("x", constraint=AMBIGUOUS, max_tokens=250 + 60, **fields)
    next(costly)

    quick = worker.generate("x", constraint="start: /[ab]{100}/", sampling=noise(0))

    assert len(text_of(quick)) == 100
    assert worker.status().running == 1  # in step with the other, it would have ended
    costly.cancel()


class Bytes(Vocabulary):
    def __init__(self):
        end = {"id": 256, "text": "<end>", "control": True}
        pieces = [*(bytes([byte]) for byte in range(256)), b"<end>"]
        super().__init__(pieces, pb.Vocabulary(eos=256, special_tokens=[end]))

    def encode(self, text):
        return list(text.encode())

    def frame(self, ids):
        return ids


def generated(grammar, sampling):
    request = pb.GenerateRequest(
        token_ids={"ids": [1]}, constraint=grammar, sampling=sampling, end_tokens=[256]
    )
    generation = Generation(request, Bytes(), 2000, constraint=Grammars(Bytes()).compile(request))
    while not generation.over:
        generation.advance(np.zeros(257, np.float32))
    return generation


def test_a_grammar_fails_once_it_has_used_up_its_budget(monkeypatch):
    monkeypatch.setattr("backends.text.constraint.BUDGET_SECONDS", 0.03)
    monkeypatch.setattr("backends.text.constraint.SECONDS_PER_TOKEN", 0.001)
    endless = pb.Sampling(logit_bias={ord("a"): 100})

    assert "budget" in str(generated(AMBIGUOUS, endless).outcome)
    assert generated("start: /a{300}b?/", endless).outcome == pb.FINISH_REASON_END_TOKEN


def test_a_grammar_that_always_answers_late_gives_the_same_reply(monkeypatch):
    in_time = generated(GRAMMAR, noise(3))
    monkeypatch.setattr(Constraint, "is_ready", lambda self, patiently: False)

    assert generated(GRAMMAR, noise(3)).tokens == in_time.tokens
    assert in_time.outcome == pb.FINISH_REASON_END_TOKEN


def test_a_bad_grammar_is_refused_before_it_is_accepted(worker):
    with pytest.raises(grpc.RpcError) as raised:
        next(worker.start("x", constraint="start: missing"))

    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert "missing" in raised.value.details()
