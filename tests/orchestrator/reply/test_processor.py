"""The whole way out, with the model's bytes cut into tokens everywhere."""

import random
import re

import pytest

from orchestrator.conversation import Tool
from orchestrator.events import CallText, ChoiceEnded, Text
from orchestrator.formats.format import PLAIN, ChatFormat
from orchestrator.formats.harmony import HARMONY_CALLS, Harmony
from orchestrator.reply.edits import Edits
from orchestrator.reply.processor import OutputProcessor, OutputRules
from orchestrator.tools.generic import calling_for
from tests.support.models.formats import SYNTAXES

ORDINARY, CONTROL = 0, 1
WORDS = ["a", "b", " ", "\n", "é", "😀", "<n>", "</n>", "END", "EN", "<c>"]


def run(rules, tokens):
    reply, events = OutputProcessor(0, rules), []
    for token, piece in tokens:
        if reply.stopped_by is None:
            events += reply.feed(token, piece)
    *texts, ended = events + reply.finish()
    assert isinstance(ended, ChoiceEnded)
    assert all(isinstance(event, Text) and event.text for event in texts)
    return "".join(event.text for event in texts), ended.reason


def at_once(text, model_stop, request_stop):
    """The same rules on the whole text."""
    before_model_stop = text.split(model_stop)[0]
    answer = before_model_stop.split(request_stop)[0]
    edited = re.sub(r"(?s)<n>.*?</n>", "", answer).removeprefix("a").strip()
    return edited.removesuffix("b").strip(), "length" if answer == text else "stop"


@pytest.mark.parametrize("seed", range(4))
def test_the_reply_is_the_same_wherever_its_bytes_are_cut(seed):
    rng = random.Random(seed)
    edits = Edits(cutstrings=(r"(?s)<n>.*?</n>",), trimspace=("a",), trimsuffix=("b",))
    for _ in range(60):
        text = "".join(rng.choices(WORDS, k=rng.randrange(16)))
        model_stop, request_stop = ("".join(rng.choices(WORDS, k=2)) for _ in range(2))
        rules = OutputRules(model_stops=(model_stop,), request_stops=(request_stop,), edits=edits)
        raw = text.encode()
        cuttings = [[raw[:cut], raw[cut:]] for cut in range(len(raw) + 1)]
        for pieces in [*cuttings, [bytes([byte]) for byte in raw]]:
            tokens = [(ORDINARY, piece) for piece in pieces]
            assert run(rules, tokens) == at_once(text, model_stop, request_stop), pieces


@pytest.mark.parametrize("stop", ["zz", "<c>z", "c>z", ">az", "a<cz"])
def test_a_control_token_is_hidden_however_a_stop_holds_it_back(stop):
    rules = OutputRules(hidden_tokens=frozenset([CONTROL]), model_stops=(stop,))
    control = (CONTROL, b"<c>")
    tokens = [control, (ORDINARY, b"a"), control, control, (ORDINARY, b"<c>b"), control]

    assert run(rules, tokens) == ("a<c>b", "length")


def test_an_invalid_byte_holds_up_nothing():
    reply = OutputProcessor(0, OutputRules())

    assert reply.feed(ORDINARY, b"a\xffb") == [Text(0, "a\ufffdb")]


def test_only_what_could_become_a_stop_is_held():
    reply = OutputProcessor(0, OutputRules(model_stops=("\nUser:",), request_stops=("END",)))

    shown = [reply.feed(ORDINARY, piece) for piece in (b"Hi E", b"x\nUs", b"a")]

    assert shown == [[Text(0, "Hi ")], [Text(0, "Ex")], [Text(0, "\nUsa")]]


def read_at_every_cut(rules, text):
    """The content, the arguments, the reason and the warnings."""
    results = set()
    for pieces in [text, *([text[:cut], text[cut:]] for cut in range(len(text)))]:
        reply, events = OutputProcessor(0, rules), []
        for piece in pieces:
            if reply.stopped_by is None:
                events += reply.feed(ORDINARY, piece.encode())
        events += reply.finish()
        texts = ("".join(e.text for e in events if type(e) is kind) for kind in (Text, CallText))
        results.add((*texts, events[-1].reason, *(notice.code for notice in reply.notices)))
    (result,) = results
    return result


@pytest.mark.parametrize("stop", ["\n", "END"])
@pytest.mark.parametrize(
    ("family", "call"),
    [
        ("hermes", '<tool_call>\n{"name": "f",\n"arguments": {"a": "END"}}\n</tool_call>'),
        ("glm", "<tool_call>f\n<arg_key>a</arg_key>\n<arg_value>END</arg_value>\n</tool_call>"),
        ("mistral", '[TOOL_CALLS]f[ARGS]{"a": "END"}'),
        ("llama3", '{"name": "f", "parameters": {"a": "END"}}'),
    ],
)
def test_a_requests_stop_applies_before_and_after_a_call_but_not_inside(family, call, stop):
    format = ChatFormat(PLAIN.reasoning, SYNTAXES[family])
    rules = OutputRules(
        request_stops=(stop,), format=format, tool_calling=calling_for(format, (Tool("f"),))
    )

    assert read_at_every_cut(rules, f"{call}{stop} more") == ("", '{"a": "END"}', "tool_calls")
    assert read_at_every_cut(rules, f"Hi{stop}{call}") == ("Hi", "", "stop")


@pytest.mark.parametrize(("recipient", "tools"), [("functions.f", ()), ("browser", (Tool("f"),))])
def test_a_harmony_call_that_nobody_offered_is_reported_and_leaves_no_header(recipient, tools):
    format = ChatFormat(Harmony(), HARMONY_CALLS)
    rules = OutputRules(
        model_stops=("END",), format=format, tool_calling=calling_for(format, tools)
    )
    text = f"<|channel|>commentary to={recipient} <|constrain|>json<|message|>{{}}END"

    assert read_at_every_cut(rules, text) == ("{}", "", "stop", "malformed_call")
