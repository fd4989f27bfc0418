"""/v1/explain reads a body as the route that it was written for does."""

import pytest

from tests.support.models.infill import CODE_FAMILIES
from tests.support.server import CHAT, COMPLETIONS, HELLO

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
TOOL = {"name": "ls", "input_schema": {"type": "object"}}
CALL = {"type": "tool_use", "id": "1", "name": "ls", "input": {}}
EXCHANGE = [
    *HELLO,
    {"role": "assistant", "content": [CALL]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "found"}]},
]


@pytest.fixture(scope="module")
def model(server):
    config = {"template": {"edit": "{{.Instruction}}: {{.Input}}", "completion": "Q: {{.Input}}"}}
    return server.add_puppet(["Hi"], config, vocab=CODE_FAMILIES["qwen"].vocab)


def prompt_tokens(reply):
    if "timings" in reply:
        return reply["timings"]["cache_n"] + reply["timings"]["prompt_n"]
    return reply["usage"]["input_tokens"]


def cached_tokens(reply):
    return reply["usage"].get("cache_read_input_tokens", 0) if "usage" in reply else 0


@pytest.mark.parametrize(
    ("route", "body", "shown"),
    [
        (
            CHAT,
            {"messages": [{"role": "developer", "content": "Be"}], "thinking": {}},
            "system\nBe",
        ),
        (COMPLETIONS, {"prompt": "once"}, "Q: once"),
        ("/v1/edits", {"instruction": "Mend", "input": "teh"}, "Mend: teh"),
        (MESSAGES, {"system": "Be", "messages": HELLO, "max_tokens": 5}, "system\nBe"),
        (MESSAGES, {"tools": [TOOL], "messages": HELLO, "max_tokens": 5}, '"ls"'),
        (MESSAGES, {"messages": EXCHANGE, "max_tokens": 5}, "found"),
        (RESPONSES, {"instructions": "Be", "input": "Hello"}, "system\nBe"),
        ("/completion", {"prompt": "once", "n_predict": 5}, "once"),
        ("/infill", {"input_prefix": "a", "input_suffix": "b"}, "a<|fim_suffix|>b"),
    ],
)
def test_the_prompt_is_the_one_that_the_route_runs(server, model, route, body, shown):
    explained = server.explain(model, **body)
    reply = server.whole(route, model=model, **body)

    assert explained["route"] == route
    assert shown in explained["prompt"]
    counted = prompt_tokens(reply) + (0 if "timings" in reply else cached_tokens(reply))
    assert len(explained["tokens"]) == counted


def test_a_body_that_two_routes_take_is_told_apart_by_the_address_or_the_header(server, model):
    body = {"model": model, "messages": HELLO}
    headers = {"anthropic-version": "2023-06-01"}

    assert server.whole("/v1/explain", **body)["route"] == CHAT
    assert server.whole(f"/v1/explain?route={MESSAGES}", **body)["route"] == MESSAGES
    assert server.http.post("/v1/explain", json=body, headers=headers).json()["route"] == MESSAGES
    assert server.post("/v1/explain?route=/tts", **body).json()["error"]["param"] == "route"


def test_a_stored_response_is_part_of_the_explained_prompt(server, model):
    earlier = server.whole(RESPONSES, model=model, input="First")["id"]

    prompt = server.explain(model, input="Second", previous_response_id=earlier)["prompt"]

    assert (
        "First<|im_end|>\n<|im_start|>assistant\nHi<|im_end|>\n<|im_start|>user\nSecond" in prompt
    )
