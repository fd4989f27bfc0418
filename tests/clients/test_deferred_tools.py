"""A tool that a search finds is defined in the search's result, and the prompt's head stays."""

import json

import pytest

from tests.clients.agent import CITY, MESSAGES, PARIS, QUESTION, RESPONSES, add_agent, events_of
from tests.support.openai_schema import assert_valid

ABOUT = "Tells how warm it is"
SEARCH = {"name": "search", "input_schema": {"type": "object"}}
WEATHER = {"name": "weather", "description": ABOUT, "input_schema": CITY, "defer_loading": True}
FUNCTION = {"type": "function", "name": "weather", "description": ABOUT, "parameters": CITY}
CLIENT_SEARCH = {"type": "tool_search", "execution": "client", "parameters": CITY}


def searched(identifier, name="search", content=None):
    use = {"type": "tool_use", "id": identifier, "name": name, "input": {}}
    content = content or [{"type": "tool_reference", "tool_name": "weather"}]
    result = {"type": "tool_result", "tool_use_id": identifier, "content": content}
    return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]


def found(identifier):
    search = {"call_id": identifier, "execution": "client"}
    return [
        {"type": "tool_search_call", **search, "arguments": PARIS},
        {"type": "tool_search_output", **search, "tools": [FUNCTION | {"defer_loading": True}]},
    ]


def head_and_rest(server, model, **body):
    limit = {"max_tokens": 99} if "messages" in body else {}
    return server.explain(model, **body, **limit)["prompt"].split(QUESTION["content"])


@pytest.fixture(params=["own syntax", "generic prompt", "function block"])
def model(request, agent, server):
    if request.param == "own syntax":
        return agent
    config = {"template": {"chat": "{{.Input}}", "function": "{{toJson .Functions}}\n{{.Input}}"}}
    return server.add_puppet(["Hi"], config if request.param == "function block" else {})


def test_a_referenced_tool_is_defined_once_after_an_unchanged_head(server, model):
    messages = [QUESTION, *searched("a"), *searched("b")]

    before, _ = head_and_rest(server, model, messages=[QUESTION], tools=[SEARCH])
    unreferenced = head_and_rest(server, model, messages=[QUESTION], tools=[WEATHER, SEARCH])
    head, rest = head_and_rest(server, model, messages=messages, tools=[WEATHER, SEARCH])

    assert head == before == unreferenced[0]
    assert ABOUT not in "".join(unreferenced)
    assert rest.count(ABOUT) == rest.count(json.dumps(CITY)) == 1
    assert rest.index(ABOUT) < rest.rindex("The tool weather can be called.")


def test_with_the_reference_gone_a_call_of_the_tool_brings_its_definition(server, agent):
    messages = [QUESTION, *searched("a", "weather", "Warm")]

    head, rest = head_and_rest(server, agent, messages=messages, tools=[WEATHER, SEARCH])

    assert (head.count(ABOUT), rest.count(ABOUT)) == (0, 1)


@pytest.mark.parametrize(
    "body",
    [
        {"tools": [WEATHER]},
        {"tools": [WEATHER, SEARCH], "tool_choice": {"type": "tool", "name": "weather"}},
        {"tools": [WEATHER, SEARCH, {"type": "tool_search_tool_bm25_20251119"}]},
        {"tools": [FUNCTION | {"defer_loading": True}, FUNCTION | {"name": "x"}], "input": "?"},
    ],
)
def test_a_tool_that_nothing_could_find_is_listed(server, agent, body):
    asked = {"input": [QUESTION]} if "input" in body else {"messages": [QUESTION]}

    head, _ = head_and_rest(server, agent, **body | asked)

    assert '"name": "weather"' in head


@pytest.mark.parametrize("choice", ["auto", "any"])
def test_a_deferred_tool_is_called_with_or_without_a_grammar(agent, claude, choice):
    reply = claude.messages.create(
        model=agent,
        messages=[QUESTION, *searched("a")],
        tools=[SEARCH, WEATHER],
        tool_choice={"type": choice},
        max_tokens=99,
    )

    assert (reply.content[-1].name, reply.content[-1].input) == ("weather", PARIS)


def test_a_strict_deferred_tool_is_held_to_its_schema(server, agent):
    schema = CITY | {"properties": {"city": {"enum": ["Rome"]}}, "additionalProperties": False}
    tools = [SEARCH, WEATHER | {"strict": True, "input_schema": schema}]
    body = {"messages": [QUESTION, *searched("a")], "tools": tools, "max_tokens": 99}

    reply = server.whole(MESSAGES, model=agent, **body)

    calls = [block for block in reply["content"] if block["type"] == "tool_use"]
    assert calls[0]["input"] == {"city": "Rome"}


@pytest.mark.parametrize(
    "later",
    [
        [*found("a"), *found("b")],
        [
            {"role": "assistant", "content": "I cannot tell."},
            {"type": "additional_tools", "role": "developer", "tools": [FUNCTION]},
        ],
    ],
    ids=["tool_search_output", "additional_tools"],
)
def test_a_response_defines_a_later_tool_in_its_place_and_calls_it(server, agent, later):
    body = {"input": [QUESTION, *later], "tools": [CLIENT_SEARCH]}

    before, _ = head_and_rest(server, agent, input=[QUESTION], tools=[CLIENT_SEARCH])
    head, rest = head_and_rest(server, agent, **body)
    reply = server.whole(RESPONSES, model=agent, **body)

    assert (head, rest.count(ABOUT)) == (before, 1)
    assert (reply["output"][-1]["name"], reply["warnings"]) == ("weather", [])


def test_a_search_is_a_call_for_the_client_to_run(server):
    model = add_agent(server, tool="tool_search")

    response = server.post(RESPONSES, model=model, input="?", tools=[CLIENT_SEARCH], stream=True)

    events = events_of(response)
    call = events[-1]["response"]["output"][-1]
    assert (call["type"], call["arguments"]) == ("tool_search_call", PARIS)
    for event in events:
        assert_valid(event, "ResponseStreamEvent")
