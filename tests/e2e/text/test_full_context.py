"""A prompt or a reply that fills the context, in every dialect."""

import json
import re

import pytest

from tests.support.server import CHAT, COMPLETIONS, HELLO, running_server

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
WORDS = "word " * 400
OPENAI_WORDS = "This model's maximum context length is 256 tokens"
ANTHROPIC_WORDS = re.compile(r"prompt is too long: (\d+) tokens > (\d+) maximum")


def bodies(text):
    messages = [{"role": "user", "content": text}]
    return {
        CHAT: {"messages": messages},
        COMPLETIONS: {"prompt": text},
        RESPONSES: {"input": text},
        MESSAGES: {"messages": messages, "max_tokens": 32_000},
        "/v1/edits": {"instruction": "Fix it.", "input": text},
    }


def events_of(response):
    lines = [line for line in response.text.splitlines() if line.startswith("data: {")]
    return [json.loads(line.removeprefix("data: ")) for line in lines]


@pytest.fixture(scope="module")
def endless(server):
    return server.add_puppet(["One", ", two"], {"context_size": 256}, loop=True)


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, RESPONSES, "/chat/completions"])
def test_openai_clients_get_the_words_at_which_they_shorten_a_history(server, endless, path):
    body = bodies(WORDS)["/v1" + path.removeprefix("/v1")]

    error = server.refusal(path, 400, model=endless, **body)

    assert error["message"].startswith(OPENAI_WORDS)
    assert error["code"] == "context_length_exceeded"


def test_anthropic_clients_get_both_sizes_and_can_still_count(server, endless):
    body = bodies(WORDS * 20)[MESSAGES]

    error = server.refusal(MESSAGES, 400, model=endless, **body)
    counted = server.whole(f"{MESSAGES}/count_tokens", model=endless, messages=body["messages"])

    assert error["type"] == "invalid_request_error"
    assert counted["input_tokens"] > len(WORDS * 20)
    assert ANTHROPIC_WORDS.match(error["message"]).groups() == (str(counted["input_tokens"]), "256")


@pytest.mark.parametrize("stream", [False, True])
def test_the_log_gives_the_prompts_length_and_the_limit(server, endless, stream):
    size = 700 + stream

    server.post(COMPLETIONS, model=endless, prompt="x" * size, stream=stream)

    server.wait_for_log(f"prompt_tokens={size} .*error=context_length_exceeded context_size=256")


def test_a_prompt_of_just_the_size_of_the_context_is_one_token_too_long(server, endless):
    framing = len(server.explain(endless, **bodies("x")[CHAT])["tokens"]) - 1

    error = server.refusal(MESSAGES, 400, model=endless, **bodies("x" * (256 - framing))[MESSAGES])

    assert ANTHROPIC_WORDS.match(error["message"]).groups() == ("256", "255")


@pytest.mark.slow
def test_a_refusal_inside_an_open_stream_has_the_same_words(tmp_path):
    with running_server(tmp_path, "--keep-alive", "1ms") as server:
        for path in (CHAT, COMPLETIONS, RESPONSES, MESSAGES):
            cold = server.add_puppet(["Hi"], {"context_size": 256})  # its load opens the stream

            response = server.post(path, model=cold, stream=True, **bodies(WORDS)[path])

            last = events_of(response)[-1]
            error = last.get("response", last)["error"]
            assert (response.status_code, error["code"]) == (200, "context_length_exceeded")
            assert re.match(ANTHROPIC_WORDS if path == MESSAGES else OPENAI_WORDS, error["message"])


@pytest.mark.parametrize("limit", [{}, {"max_tokens": 5000}])
def test_a_reply_that_fills_the_context_says_so(server, endless, limit):
    for answer in (server.chat(endless, **limit), server.complete(endless, "Go", **limit)):
        assert (answer.finish_reason, answer.warning_codes) == ("length", ["context_full"])
        assert "the context of 256 tokens" in answer.warnings[0]["message"]
        assert f"{endless}.yaml:1" in answer.warnings[0]["message"]


@pytest.mark.parametrize("path", [RESPONSES, MESSAGES, "/v1/edits"])
def test_each_dialect_carries_that_warning(server, endless, path):
    reply = server.whole(path, model=endless, **bodies("Go")[path])

    assert "context_full" in [warning["code"] for warning in reply["warnings"]]


def test_several_choices_that_fill_it_give_one_warning(server, endless):
    reply = server.whole(CHAT, model=endless, messages=HELLO, n=2)

    assert [warning["code"] for warning in reply["warnings"]] == ["context_full"]


def test_a_reply_that_something_else_ends_at_the_last_token_has_no_warning(server, endless):
    limited = server.complete(endless, "x" * 250, max_tokens=6)
    stopped = server.complete(endless, "x" * 254, stop="two")

    assert (limited.finish_reason, limited.warnings) == ("length", [])
    assert (stopped.finish_reason, stopped.warnings) == ("stop", [])
