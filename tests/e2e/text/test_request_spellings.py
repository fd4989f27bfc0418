"""Requests as clients of other servers write them."""

import json

import pytest

from tests.support.models.puppet import real_vocab
from tests.support.server import CHAT, COMPLETIONS, HELLO

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
SHOWS_ALL = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.reasoning_content }}{{ m.content }}"
    "{% for call in m.tool_calls or [] %}{{ call.function.arguments.city }}{% endfor %}"
    "<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)


@pytest.fixture(scope="module")
def echoing(server):
    return server.add_puppet(["Hi"], {"parameters": {"echo": True}}, template=SHOWS_ALL)


@pytest.fixture(scope="module")
def gpt2(server):
    return server.add_puppet([" Paris"], vocab=real_vocab("gpt-2"))


def echoed(response):
    """The prompt, which the model's reply starts with."""
    assert response.status_code == 200, response.text
    reply = response.json()
    if "choices" in reply:
        return reply["choices"][0].get("text") or reply["choices"][0]["message"]["content"]
    return reply.get("output", [reply])[-1]["content"][-1]["text"]


def user(content):
    return {"role": "user", "content": content}


def parts(kind="text"):
    return [{"type": kind, "text": text} for text in ("12", "", "34", " 56")]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, {"messages": [user("left \ud83d right")]}),
        (COMPLETIONS, {"prompt": "left \ude00 right"}),
        (RESPONSES, {"input": "left \ud83d right"}),
        (MESSAGES, {"messages": [user("left \ud83d right")], "max_tokens": 9}),
    ],
)
def test_half_an_emoji_becomes_the_replacement_character(server, echoing, path, body):
    response = server.http.post(path, content=json.dumps({"model": echoing, **body}))

    assert "left \ufffd right" in echoed(response)


def test_so_does_one_inside_the_json_of_a_calls_arguments(server, echoing):
    function = {"name": "weather", "arguments": json.dumps({"city": "Oslo \ud83d"})}
    messages = [
        *HELLO,
        {"role": "assistant", "tool_calls": [{"id": "a", "function": function}]},
        {"role": "tool", "tool_call_id": "a", "content": "Rain"},
    ]

    assert "Oslo \ufffd" in echoed(server.post(CHAT, model=echoing, messages=messages))


def test_so_does_one_in_json_that_a_go_template_parses(server):
    model = server.add_puppet(["Hi"], {"template": {"completion": "{{(fromJson .Input).a}}"}})

    assert server.explain(model, prompt=json.dumps({"a": "😀\ud83d"}))["prompt"] == "😀\ufffd"


CALL = {"type": "tool_use", "id": "a", "name": "weather", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": parts()}
OUTPUT = {"type": "function_call_output", "call_id": "a", "output": parts("input_text")}


@pytest.mark.parametrize(
    ("path", "turns"),
    [
        (CHAT, [user(parts())]),
        (CHAT, [{"role": "system", "content": parts()}, *HELLO]),
        (CHAT, [*HELLO, {"role": "assistant", "content": parts()}, *HELLO]),
        (MESSAGES, [user(parts())]),
        (MESSAGES, [*HELLO, {"role": "assistant", "content": [CALL]}, user([RESULT])]),
        (RESPONSES, [user(parts("input_text"))]),
        (RESPONSES, [*HELLO, {"type": "function_call", "call_id": "a", "name": "f"}, OUTPUT]),
    ],
)
def test_text_parts_are_kept_apart(server, echoing, path, turns):
    body = {"input" if path == RESPONSES else "messages": turns}

    assert "12\n34 56" in echoed(server.post(path, model=echoing, max_tokens=9, **body))


@pytest.mark.parametrize(
    "bias",
    [{"30": 100}, [[30, 100]], [[30, 1e300]], [[30, 50], [30, 50.0]], [["?", 100]], {"?": 100}],
)
def test_logit_bias_is_taken_as_llama_server_takes_it(server, gpt2, bias):
    assert server.chat(gpt2, logit_bias=bias, max_tokens=1).text == "?"
    assert server.explain(gpt2, prompt="a", logit_bias=bias)["settings"]["logit_bias"] == {
        "value": {"30": 100},
        "source": "request",
    }


def test_false_bans_a_token_and_an_empty_list_changes_nothing(server, gpt2):
    (paris,) = server.explain(gpt2, prompt=" Paris")["tokens"]

    for bias in ([[paris, False]], {paris: False}, [[" Paris", False]]):
        assert server.complete(gpt2, "In", logit_bias=bias, max_tokens=1).text != " Paris"
    assert server.complete(gpt2, "In", logit_bias=[], max_tokens=1).text == " Paris"


@pytest.mark.parametrize(
    "bias",
    [
        [30, 1],
        [[30]],
        [[30, True]],
        [[-1, 1]],
        [[1.5, 1]],
        {"-1": 1},
        {"30": 101},
        "30",
        {"a": "b"},
    ],
)
def test_a_wrong_logit_bias_is_refused_by_name(server, gpt2, bias):
    error = server.refusal(COMPLETIONS, 400, model=gpt2, prompt="a", logit_bias=bias)

    assert error["param"].startswith("logit_bias")
