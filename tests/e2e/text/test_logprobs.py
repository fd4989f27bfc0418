import math

import pytest

from tests.support.openai_schema import assert_valid
from tests.support.server import CHAT, COMPLETIONS, HELLO


def test_each_entry_is_its_own_token_and_the_top_choice_when_greedy(server, smollm):
    body = {"messages": HELLO, "max_tokens": 6, "logprobs": True, "top_logprobs": 2}
    for _ in range(2):  # cold, then cached
        reply = server.whole(CHAT, model=smollm, **body)

        (choice,) = reply["choices"]
        entries = choice["logprobs"]["content"]
        assert "".join(entry["token"] for entry in entries) == choice["message"]["content"]
        for entry in entries:
            best, second = entry.pop("top_logprobs")
            assert entry == best
            assert 0 < math.exp(second["logprob"]) <= math.exp(best["logprob"]) <= 1


@pytest.fixture(scope="module")
def model(server):
    return server.add_puppet([" One", b" \xc3", b"\xa9", " E", "ND", " after"])


def test_no_entry_shows_a_stop_or_the_end_token(server, model):
    assert server.chat(model, logprobs=True, stop=" END").logprobs == [" One", " \\xc3", "\\xa9"]
    assert server.chat(model, logprobs=True).logprobs[-2:] == ["ND", " after"]
    assert server.chat(model).logprobs == []


def test_the_shapes_are_openais(server, model):
    body = {"model": model, "messages": HELLO, "logprobs": True, "top_logprobs": 1}

    assert_valid(server.whole(CHAT, **body), "CreateChatCompletionResponse")
    for chunk in server.chunks(CHAT, **body):
        assert_valid(chunk, "CreateChatCompletionStreamResponse")


def test_a_completion_has_offsets_and_leaves_the_healed_space_out(server, model):
    reply = server.whole(COMPLETIONS, model=model, prompt="x ", logprobs=2, max_tokens=4)

    assert_valid(reply, "CreateCompletionResponse")
    logprobs = reply["choices"][0]["logprobs"]
    assert (logprobs["tokens"][0], logprobs["text_offset"]) == ("One", [0, 3, 4, 5])
    assert logprobs["top_logprobs"][0]["One"] == logprobs["token_logprobs"][0]
    assert server.complete(model, "x ", logprobs=0, max_tokens=1).logprobs == ["One"]


def test_the_prompts_own_logprobs_are_refused(server, model):
    error = server.refusal(COMPLETIONS, 400, model=model, prompt="x", logprobs=1, echo=True)

    assert error["param"] == "logprobs"
