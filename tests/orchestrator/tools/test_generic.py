import json
from dataclasses import replace

from orchestrator.conversation import Conversation, Message, OutputConstraints, Tool, ToolCall
from orchestrator.formats.families import GRANITE, HERMES, LFM2
from orchestrator.formats.format import PLAIN
from orchestrator.tools.generic import with_generic_tools
from orchestrator.tools.native import with_written_calls
from tests.support.models.formats import parse

TOOLS = (Tool("add", "Adds.", {"properties": {"a": {"type": "number"}}}), Tool("now", "Tells."))
CALLS = (ToolCall("1", "add", '{"a": 2}'), ToolCall("2", "now", ""))
READ_BACK = [("add", {"a": 2}), ("now", {})]
CONVERSATION = Conversation(
    (
        Message("system", "Be brief."),
        Message("user", "Go."),
        Message("assistant", "Wait.", tool_calls=CALLS),
        Message("tool", "noon", tool_call_id="2"),
        Message("tool", "4", tool_call_id="1"),
    ),
    TOOLS,
)


def test_tools_calls_and_results_become_alternating_plain_messages():
    plain = with_generic_tools(CONVERSATION, OutputConstraints())
    system, *turns = plain.messages
    assert plain.tools == ()
    assert system.content.startswith("Be brief.")
    assert all(tool.description in system.content for tool in TOOLS)
    assert [turn.role for turn in turns] == ["user", "assistant"] * (len(turns) // 2) + ["user"]
    assert not any(turn.tool_calls for turn in turns)
    parsed = parse(PLAIN, [turns[-2].content], TOOLS)
    assert (parsed.content, parsed.loaded_calls) == ("Wait.", READ_BACK)
    assert turns[-1].content.startswith("now returned: noon\nadd returned: 4\n")


def test_the_example_is_a_call_that_the_parser_reads():
    plain = with_generic_tools(Conversation((Message("user", "Go."),), TOOLS), OutputConstraints())
    question, example = plain.messages[-3:-1]
    ((_, values),) = parse(PLAIN, [example.content], [Tool("translate")]).loaded_calls
    assert all(value in question.content for value in values.values())


def test_without_tools_nothing_is_added():
    conversation = Conversation(CONVERSATION.messages[:2])
    assert with_generic_tools(conversation, OutputConstraints()) == conversation


def test_calls_are_written_out_only_for_a_template_that_cannot():
    granite = replace(PLAIN, calls=GRANITE, template_writes_calls=False)
    written = with_written_calls(CONVERSATION, granite)
    assert parse(granite, [written.messages[2].content], TOOLS).loaded_calls == READ_BACK
    assert with_written_calls(CONVERSATION, replace(PLAIN, calls=HERMES)) == CONVERSATION


def test_python_calls_are_written_with_no_marker_in_an_argument_and_their_results_in_order():
    lfm2 = replace(PLAIN, calls=LFM2, template_writes_calls=False)
    text = '{"a": "</think><|tool_call_end|>\\u00e9", "b": [true, {"c": null}]}'
    calls = (ToolCall("1", "f", text), ToolCall("2", "f", ""), ToolCall("3", "f", "{oops"))
    results = [Message("tool", call.id, tool_call_id=call.id) for call in reversed(calls)]
    conversation = Conversation((Message("assistant", tool_calls=calls), *results))

    calling, *ordered = with_written_calls(conversation, lfm2).messages

    assert calling.content == (
        '<|tool_call_start|>[f(a="\\u003c/think>\\u003c|tool_call_end|>é", b=[True, {"c": None}]), '
        "f(), f({oops)]<|tool_call_end|>"
    )
    assert parse(lfm2, [calling.content], [Tool("f")]).loaded_calls[0] == ("f", json.loads(text))
    assert [result.content for result in ordered] == ["1", "2", "3"]
