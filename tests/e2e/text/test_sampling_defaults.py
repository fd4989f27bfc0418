"""The sampling that a GGUF recommends, below the YAML's and the request's."""

from unittest import mock

import gguf
import pytest

from backends.llama.model.header import GgufHeader
from backends.llama.model.sampling_defaults import with_sampling_defaults
from backends.protocol import worker_pb2 as pb
from tests.support.models.puppet import byte_vocab, write_puppet
from tests.support.server import CHAT, HELLO, stub_for

VOCAB = byte_vocab().with_tokens(gguf.TokenType.NORMAL, "Hi", *(f"unused{n}" for n in range(5000)))
HI = VOCAB.id_of("Hi")
SPACES = VOCAB.id_of("ĠĠ")
SUPPRESSED = [SPACES, ord("q"), *range(HI, HI + 5001)]  # more than a header keeps of other arrays
RECOMMENDED = {"temp": 0.6, "top_k": 20, "min_p": 0.05, "top_p": 7.5}


@pytest.fixture(scope="module")
def model(server):
    class Recommending(gguf.GGUFWriter):
        def add_architecture(self):
            super().add_architecture()
            for key, value in RECOMMENDED.items():
                kind = gguf.GGUFValueType.get_type(value)
                self.add_key_value(f"general.sampling.{key}", value, kind)

    with mock.patch("gguf.GGUFWriter", Recommending):
        vocab = VOCAB.with_keys(suppress_tokens=SUPPRESSED)
        write_puppet(server.folder / "m.gguf", ["Hi"], vocab=vocab)
    return "m"


def configure(server, **parameters):
    """An edit of the sampling keeps the worker."""
    server.add_model("m.gguf", name="m", parameters={"temperature": None} | parameters)


def test_the_request_wins_over_the_yaml_and_that_over_the_gguf(server, model):
    configure(server, top_k=5, min_p=0.2)

    settings = server.explain(model, messages=HELLO, min_p=0.3)["settings"]

    assert settings["temperature"] == {"value": 0.6, "source": "m.gguf: general.sampling.temp"}
    assert settings["top_k"]["value"] == 5
    assert "m.yaml:" in settings["top_k"]["source"]
    assert settings["min_p"] == {"value": 0.3, "source": "request"}
    assert settings["repeat_last_n"] == {"value": 64, "source": "default"}
    source = "m.gguf: tokenizer.ggml.suppress_tokens"
    assert settings["suppress_tokens"] == {"value": sorted(SUPPRESSED), "source": source}


def test_an_absurd_value_is_a_warning_until_it_is_replaced(server, model):
    configure(server)
    explained = server.explain(model, messages=HELLO)
    assert explained["settings"]["top_p"] == {"value": 0.95, "source": "default"}
    [warning] = explained["warnings"]
    assert "general.sampling.top_p is ignored" in warning["message"]
    assert "from 0 to 1, not 7.5. Set top_p in the YAML" in warning["message"]

    configure(server, top_p=0.5)
    assert server.explain(model, messages=HELLO)["warnings"] == []


def test_a_suppressed_token_is_not_said_until_it_is_allowed(server, model):
    def says(**body):
        return server.chat(model, max_tokens=1, temperature=0, **body).text

    configure(server)
    assert says() != "Hi"
    assert says(suppress_tokens=[]) == says(suppress_tokens=[5]) == "Hi"
    assert says(logit_bias={HI: 1}) == "Hi"
    configure(server, suppress_tokens=[])
    assert says() == "Hi"
    assert says(suppress_tokens=[HI]) != "Hi"


@pytest.mark.parametrize("logprobs", [False, True])
def test_a_grammar_gets_a_suppressed_token_only_if_there_is_no_other_way(server, model, logprobs):
    configure(server)

    def reply(grammar, **body):
        answer = server.chat(model, grammar=grammar, temperature=0, logprobs=logprobs, **body)
        return answer.text, answer.completion_tokens

    assert reply('root ::= "Hi" | "A"', suppress_tokens=[]) == ("Hi", 2)
    assert reply('root ::= "Hi" | "A"') == ("A", 2)
    assert reply('root ::= "q"') == ("q", 2)
    assert reply('root ::= "a  b"') == ("a  b", 5)


def test_a_resumed_reply_goes_on_without_the_suppressed_tokens(server, model):
    configure(server)
    server.explain(model, messages=HELLO)
    [worker] = server.workers()

    def generate(**fields):
        sampling = pb.Sampling(temperature=1, seed=1, suppress_tokens=SUPPRESSED)
        request = pb.GenerateRequest(token_ids={"ids": [1]}, sampling=sampling, **fields)
        replies = stub_for(worker).Generate(request)
        return [token.id for reply in replies for token in reply.tokens.tokens]

    whole = generate(max_tokens=12)
    assert not set(whole) & set(SUPPRESSED)
    assert generate(max_tokens=12, resume={"ids": whole[:5]}) == whole[5:]


@pytest.mark.parametrize("tokens", [[10**6], [-1], "Hi"])
def test_a_request_cannot_suppress_what_is_no_token(server, model, tokens):
    configure(server)
    error = server.refusal(CHAT, 400, model=model, messages=HELLO, suppress_tokens=tokens)
    assert "suppress_tokens" in error["message"]


@pytest.mark.parametrize(
    ("keys", "values", "complaint"),
    [
        ({"top_k": -1, "temp": 0}, {"top_k": 0, "temperature": 0}, ""),
        ({"temp": "0.5", "mirostat": 2.0}, {"temperature": 0.5, "mirostat": 2}, ""),
        ({"penalty_last_n": -1}, {"repeat_last_n": -1}, ""),
        ({"xtc_probability": 0.0, "xtc_threshold": 0.1}, {}, ""),
        ({"xtc_probability": 0.5}, {}, "xtc_probability is ignored"),
        ({"temp": float("inf")}, {}, "not inf"),
        ({"temp": []}, {}, "not []"),
        ({"top_k": 0.95}, {}, "a whole number"),
        ({"sequence": "penalties;dry;top_k;typ_p;top_p;min_p;xtc;temperature"}, {}, ""),
        ({"sequence": "penalties;typical;top-p;min_p;temp", "top_k": 9}, {"top_k": 0}, ""),
        ({"sequence": "temperature;top_k"}, {}, "sequence is ignored"),
        ({"suppress": [3, 99]}, {"suppress_tokens": [3]}, "such as 99"),
        ({"suppress": [3, 9]}, {"suppress_tokens": [3]}, "every end token"),
    ],
)
def test_what_a_file_may_say(keys, values, complaint):
    metadata = {f"general.sampling.{key}": keys[key] for key in keys if key != "suppress"}
    metadata["tokenizer.ggml.suppress_tokens"] = keys.get("suppress", [])
    vocabulary = {"size": 10, "end_tokens": [9]}
    facts = pb.ModelFacts(capabilities=[pb.CAPABILITY_GENERATE], vocabulary=vocabulary)

    defaults = with_sampling_defaults(facts, GgufHeader(metadata, 1), "m.gguf").sampling_defaults

    assert {name: getattr(defaults.values, name) for name in defaults.sources} == values
    said = " ".join([*facts.warnings, *defaults.faults.values()])
    assert complaint in said if complaint else not said
