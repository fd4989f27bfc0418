"""What must hold whichever dialect a conversation comes in."""

import json
import os
import re
from itertools import pairwise
from pathlib import Path

import anthropic
import openai
import pytest

from tests.clients.agent import (
    CITY,
    MESSAGES,
    PARIS,
    QUESTION,
    RESPONSES,
    RESULT,
    events_of,
    last_prompt,
)
from tests.support.models.real_models import smollm2_135m
from tests.support.openai_schema import assert_valid
from tests.support.server import CHAT, running_server

WEATHER = {"name": "weather", "description": "Tells the weather."}
ARGUMENTS = json.dumps(PARIS)


def by_chat(server, model, system, results):
    """Each of the three asks after a call for each result, and gives answer, tokens and cached."""
    messages = [{"role": "system", "content": system}, QUESTION]
    for name, result in results.items():
        call = {"id": name, "function": {"name": "weather", "arguments": ARGUMENTS}}
        said = {"content": "Wait.", "reasoning_content": "Hmm.", "tool_calls": [call]}
        messages += [{"role": "assistant", **said}]
        messages += [{"role": "tool", "tool_call_id": name, "content": result}]
    tools = [{"type": "function", "function": WEATHER | {"parameters": CITY}}]
    reply = server.whole(CHAT, model=model, messages=messages, tools=tools, max_tokens=64)
    usage, message = reply["usage"], reply["choices"][0]["message"]
    calls = [json.loads(call["function"]["arguments"]) for call in message.get("tool_calls", ())]
    answer = (message["content"] or "") + "".join(map(str, calls))
    return answer, usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]


def by_responses(server, model, system, results):
    items = [QUESTION]
    for name, result in results.items():
        items += [
            {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hmm."}]},
            {"role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
            {"type": "function_call", "call_id": name, "name": "weather", "arguments": ARGUMENTS},
            {"type": "function_call_output", "call_id": name, "output": result},
        ]
    tools = [{"type": "function", **WEATHER, "parameters": CITY}]
    reply = server.openai.responses.create(
        model=model, instructions=system, input=items, tools=tools, max_output_tokens=64
    )
    usage = reply.usage
    calls = [json.loads(item.arguments) for item in reply.output if item.type == "function_call"]
    answer = reply.output_text + "".join(map(str, calls))
    return answer, usage.input_tokens, usage.input_tokens_details.cached_tokens


def by_messages(server, model, system, results):
    messages = [QUESTION]
    for name, result in results.items():
        said = [
            {"type": "thinking", "thinking": "Hmm.", "signature": "x"},
            {"type": "text", "text": "Wait."},
            {"type": "tool_use", "id": name, "name": "weather", "input": PARIS},
        ]
        told = [{"type": "tool_result", "tool_use_id": name, "content": result}]
        messages += [{"role": "assistant", "content": said}, {"role": "user", "content": told}]
    texts = [f"x-anthropic-billing-header: cch={len(results)};", system]
    blocks = [{"type": "text", "text": text} for text in texts]
    tools = [WEATHER | {"input_schema": CITY}]
    reply = server.whole(
        MESSAGES, model=model, system=blocks, messages=messages, tools=tools, max_tokens=64
    )
    cached = reply["usage"]["cache_read_input_tokens"]
    answer = "".join(str(block.get("input", block.get("text", ""))) for block in reply["content"])
    return answer, reply["usage"]["input_tokens"] + cached, cached


DIALECTS = [by_chat, by_responses, by_messages]


@pytest.fixture(scope="module")
def smollm(server):
    (server.folder / "smollm.gguf").symlink_to(smollm2_135m())
    return server.add_model("smollm.gguf", context_size=2048)


@pytest.mark.parametrize("model", ["agent", pytest.param("smollm", marks=pytest.mark.slow)])
def test_one_conversation_gives_one_prompt_and_one_answer(server, request, model):
    conversation = (server, request.getfixturevalue(model), "Be brief.", {"call_1": RESULT})
    by_chat(*conversation)  # so that all three start from the same cache

    outcomes = {(*ask(*conversation), last_prompt(server)) for ask in DIALECTS}

    ((answer, _, _, prompt),) = outcomes
    assert answer
    assert all(part in prompt for part in ("Be brief.", "Tells the", "Wait.", "Paris", RESULT))


@pytest.mark.slow
def test_a_real_model_remembers_the_previous_response(server, smollm):
    create = server.openai.responses.create
    question = {"model": smollm, "input": "What is my cat's name?", "max_output_tokens": 16}
    # This name wins by 2 nats. A closer choice differs between CPUs.
    first = create(model=smollm, input="My cat's name is Oliver.", max_output_tokens=16)

    assert "Oliver" in create(**question, previous_response_id=first.id).output_text
    assert "Oliver" not in create(**question).output_text


@pytest.mark.slow
@pytest.mark.parametrize("ask", DIALECTS)
def test_an_agent_loop_reuses_what_each_turn_shares_with_the_last(server, agent, ask):
    system = ask.__name__.ljust(3000, "x")  # the puppet's tokens are bytes
    results = [(f"call_{turn}", f"Report {turn} is not in yet.") for turn in range(19)]

    turns = [ask(server, agent, system, dict(results[:turn])) for turn in range(20)]

    assert turns[0][1] > 3000
    assert turns[0][2] < 100
    for (_, shared, _), (_, total, cached) in pairwise(turns):
        assert 0.95 * shared <= cached < total


@pytest.mark.slow
def test_a_failure_inside_a_stream_reaches_each_client(tmp_path):
    poison = Path(__file__).parents[1] / "support" / "poison"  # workers die on reading "!"
    env = os.environ | {"PYTHONPATH": str(poison)}
    with running_server(tmp_path, "--keep-alive", "1ms", env=env) as server:
        small = server.add_puppet(["Hi"], {"context_size": 256})
        # While the model loads, a keep-alive opens the stream, and it is too late for a status.
        refused = events_of(server.post(RESPONSES, model=small, input="x" * 300, stream=True))
        doomed = [server.add_puppet(["Hi", "!", "never"]) for _ in range(3)]
        died = events_of(server.post(RESPONSES, model=doomed[0], input="x", stream=True))
        with pytest.raises(openai.APIError, match="Segmentation fault"):
            list(server.openai.responses.create(model=doomed[1], input="x", stream=True))
        claude = anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0)
        body = {"model": doomed[2], "messages": [{"role": "user", "content": "x"}], "max_tokens": 9}
        with pytest.raises(anthropic.APIStatusError, match="Segmentation fault"):
            list(claude.messages.create(**body, stream=True))

    for events in (refused, died):
        kinds = [event["type"] for event in events]
        assert (kinds[0], *kinds[-2:]) == ("response.created", "error", "response.failed")
    assert refused[-1]["response"]["error"]["code"] == "context_length_exceeded"
    for event in died:
        assert_valid(event, "ResponseStreamEvent")


def test_a_warning_about_a_request_is_logged_once_and_is_in_every_reply(server, talker):
    replies = [server.chat(talker, a_field_of_an_agent=1) for _ in range(2)]

    mark = server.http.get("/v1/models").headers["x-request-id"]
    server.wait_for_log(f"id={mark}")
    assert [reply.warning_codes for reply in replies] == [["field_ignored"]] * 2
    assert len(re.findall("WARNING .*'a_field_of_an_agent'", server.log)) == 1
