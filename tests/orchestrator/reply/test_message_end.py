"""GigaChat 3's turn ends with its message, unless the next message is a call."""

from dataclasses import replace

import pytest

from orchestrator.conversation import Tool
from orchestrator.events import CallText, Text
from orchestrator.formats.format import PLAIN
from orchestrator.reply.processor import OutputProcessor, OutputRules
from orchestrator.tools.native import NO_TOOLS, NativeCalling
from tests.support.models.formats import SYNTAXES

END = "<|message_sep|>\n\n"
CALL = END + 'function call<|role_sep|>\n{"name": "f", "arguments": {"a": 1}}'
FORMAT = replace(PLAIN, calls=SYNTAXES["gigachat-3.0"])
RULES = OutputRules(
    model_stops=(END, "STOP"), format=FORMAT, tool_calling=NativeCalling(FORMAT, (Tool("f"),))
)


def run(rules, pieces):
    reply, events = OutputProcessor(0, rules), []
    for piece in pieces:
        if reply.stopped_by is None:
            events += reply.feed(0, piece.encode())
    *events, ended = events + reply.finish()
    text, arguments = (
        "".join(event.text for event in events if isinstance(event, kind))
        for kind in (Text, CallText)
    )
    return text, arguments, ended.reason, reply.notices


@pytest.mark.parametrize(
    ("text", "arguments", "reason"),
    [
        (f"Hi{CALL}{END}function result<|role_sep|>\n", '{"a": 1}', "tool_calls"),
        (f"Hi{END}user<|role_sep|>\nMore{CALL}", "", "stop"),
        (f"Hi{END}function calls", "", "stop"),
        (f"HiSTOP{CALL}", "", "stop"),
        (f"Hi{END}function c", "", "length"),
    ],
)
def test_the_text_after_the_marker_decides_wherever_it_is_cut(text, arguments, reason):
    for pieces in [text, *([text[:cut], text[cut:]] for cut in range(len(text)))]:
        assert run(RULES, pieces) == ("Hi", arguments, reason, [])


def test_without_tools_the_marker_always_ends_the_reply():
    assert run(replace(RULES, tool_calling=NO_TOOLS), "Hi" + CALL) == ("Hi", "", "stop", [])
