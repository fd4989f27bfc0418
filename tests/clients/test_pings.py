"""A silent stream sends its dialect's own events, and the SDKs make the same reply of it."""

import json
import os
from itertools import groupby

import pytest

from tests.clients.agent import MESSAGES, QUESTION, RESPONSES, events_of
from tests.support.models.scripted import Step, add_scripted, call
from tests.support.openai_schema import assert_valid
from tests.support.programs import ROOT
from tests.support.server import running_server

pytestmark = pytest.mark.slow

PAUSE = 0.3
ARGUMENTS = {"input": "x"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests" / "support" / "pauses")}
    with running_server(tmp_path_factory.mktemp("models"), "--keep-alive", "5ms", env=env) as one:
        yield one


def add_slow_caller(server, name="run"):
    """Its first request also waits for a load."""
    return add_scripted(server, [Step("Weather?", call(name, **ARGUMENTS), PAUSE, PAUSE)])


def test_messages_ping_during_the_load_the_prompt_and_a_held_call(server, claude):
    tools = [{"name": "run", "input_schema": {"type": "object"}}]
    body = {"model": add_slow_caller(server), "messages": [QUESTION], "tools": tools}

    events = events_of(server.post(MESSAGES, **body, max_tokens=9, stream=True))
    with claude.messages.stream(**body, max_tokens=9) as stream:
        assert stream.get_final_message().content[0].input == ARGUMENTS

    kinds = [kind for kind, _ in groupby(event["type"] for event in events)]
    assert kinds[:5] == ["ping", "message_start", "ping", "content_block_start", "ping"]
    assert kinds[-1] == "message_stop"


@pytest.mark.parametrize(
    ("tool", "while_held"),
    [
        ({"type": "function", "name": "run"}, "function_call_arguments.delta"),
        ({"type": "custom", "name": "run"}, "custom_tool_call_input.delta"),
        ({"type": "tool_search", "execution": "client"}, "in_progress"),
    ],
)
def test_responses_report_progress_in_valid_numbered_events(server, tool, while_held):
    model = add_slow_caller(server, tool.get("name", "tool_search"))
    body = {"model": model, "input": [QUESTION], "tools": [tool]}

    events = events_of(server.post(RESPONSES, **body, stream=True))
    with server.openai.responses.stream(**body) as stream:
        (item,) = stream.get_final_response().output

    kinds = [event["type"].removeprefix("response.") for event in events]
    opened = kinds.index("output_item.added")
    assert kinds[:opened] == ["created"] + ["in_progress"] * (opened - 1)
    assert min(opened, kinds[opened:].count(while_held)) > 5
    assert kinds[-1] == "completed"
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    expected = {"function": json.dumps(ARGUMENTS), "custom": "x", "tool_search": ARGUMENTS}
    assert (item.input if tool["type"] == "custom" else item.arguments) == expected[tool["type"]]
    for event in {event["type"]: event for event in events}.values():
        assert_valid(event, "ResponseStreamEvent")


def test_ollamas_stream_pings_with_frames_that_add_nothing(server):
    import ollama

    tools = [{"type": "function", "function": {"name": "run"}}]
    with ollama.Client(server.url) as client:
        *frames, last = client.chat(add_slow_caller(server), [QUESTION], tools=tools, stream=True)

    (called,) = [frame.message.tool_calls for frame in frames if frame.message.tool_calls]
    assert called[0].function.arguments == ARGUMENTS
    assert len(frames) > 10
    assert {(frame.done, frame.message.content) for frame in frames} == {(False, "")}
    assert last.done_reason == "stop"
    assert min(last.prompt_eval_duration, last.eval_duration) >= PAUSE * 1e9
