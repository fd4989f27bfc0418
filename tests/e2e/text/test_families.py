"""Every model family through a real worker. `chat` checks each stream against the whole reply."""

import json
from contextlib import contextmanager

import pytest

from orchestrator.formats.families import CALL_SYNTAXES, GENERIC, THINK_TAGS
from orchestrator.formats.harmony import Harmony
from tests.support.models.families import ANSWER, FAMILIES, THOUGHT
from tests.support.models.formats import load
from tests.support.server import CHAT, HELLO

PLACE = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["city"],
}
FUNCTIONS = [{"name": "weather", "parameters": PLACE}, {"name": "clock"}]
TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]
STRICT = [{"type": "function", "function": each | {"strict": True}} for each in FUNCTIONS]
RESULTS = {"weather": "Sunshine", "clock": "Midday"}
EVERYDAY = {"gpt-oss"}


def each_family(*names):
    slow = [pytest.mark.slow]
    cases = [
        pytest.param(FAMILIES[name], id=name, marks=[] if name in EVERYDAY else slow)
        for name in names or FAMILIES
    ]
    return pytest.mark.parametrize("family", cases)


@contextmanager
def puppet(server, family, text):
    """It would go on after the text, were that not the end of its turn."""
    model = server.add_puppet(
        [*family.tokens.split(text), " leaked"],
        {"chat_template_kwargs": family.variables, "parameters": {"max_tokens": 200}},
        vocab=family.tokens.vocab(),
        template=family.source,
        ngram=True,
    )
    try:
        yield model
    finally:
        server.post("/v1/backend/shutdown", model=model)


def outcome(answer):
    calls = [(name, json.loads(arguments)) for name, arguments in answer.calls]
    # These two are about the prompt.
    warnings = set(answer.warning_codes) - {"generic_tools", "messages_adapted"}
    return answer.reasoning, answer.text, calls, answer.finish_reason, warnings


def thought(family):
    return THOUGHT if family.thinking else ""


def test_every_call_syntax_and_every_kind_of_reasoning_has_a_family():
    assert {family.syntax for family in FAMILIES.values()} == {
        syntax.name for syntax in (*CALL_SYNTAXES, GENERIC)
    }
    # Tags that no model of the family is expected to write need no thought in its script.
    wanted = {Harmony(), *(tags for _, tags in THINK_TAGS)}
    for family in FAMILIES.values():
        reasoning = load(family.template)[1].reasoning
        if family.thinking or not reasoning.expected:
            wanted.discard(reasoning)
    assert not wanted


@each_family()
def test_it_reasons_and_calls_and_reads_its_calls_in_the_next_prompt(server, family):
    expected = (thought(family), "", list(family.calls), "tool_calls", set())
    with puppet(server, family, family.thinking + family.calling) as model:
        assert outcome(server.chat(model, tools=TOOLS)) == expected
        assert outcome(server.chat(model, tools=STRICT)) == expected
        assert outcome(server.chat(model, tools=STRICT, tool_choice="required")) == expected

        message = server.whole(CHAT, model=model, messages=HELLO, tools=TOOLS)["choices"][0][
            "message"
        ]
        results = [
            {
                "role": "tool",
                "tool_call_id": call["id"],
                "content": RESULTS[call["function"]["name"]],
            }
            for call in message["tool_calls"]
        ]
        explained = server.explain(model, messages=[*HELLO, message, *results], tools=TOOLS)

    assert explained["settings"]["tool_format"]["value"] == family.syntax
    for text in ("Oslo", *(result["content"] for result in results)):
        assert explained["prompt"].count(text) == 1
    warnings = [warning["code"] for warning in explained["warnings"]]
    assert warnings == (["generic_tools"] if family.syntax == GENERIC.name else [])


@each_family()
def test_it_reasons_and_answers(server, family):
    call = {"id": "1", "type": "function", "function": {"name": "clock", "arguments": "{}"}}
    after_call = [
        *HELLO,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": RESULTS["clock"]},
    ]
    expected = (thought(family), ANSWER, [], "stop", set())
    with puppet(server, family, family.thinking + family.answering) as model:
        assert outcome(server.chat(model)) == expected
        assert outcome(server.chat(model, tools=TOOLS)) == expected
        assert outcome(server.chat(model, tools=STRICT)) == expected
        assert outcome(server.chat(model, after_call, tools=TOOLS)) == expected


@each_family("kimi-k2-instruct", "lfm2", "gigachat-3", "gigachat-3.1")
def test_a_model_that_would_rather_talk_is_held_to_the_named_call(server, family):
    unit = {"type": "object", "properties": {"unit": {"enum": ["°C"]}}, "required": ["unit"]}
    named = {"type": "function", "function": {"name": "measure", "parameters": unit}}
    with puppet(server, family, family.answering) as model:
        answer = server.chat(
            model, tools=[*TOOLS, named], tool_choice=named, parallel_tool_calls=False
        )

    assert outcome(answer) == ("", "", [("measure", {"unit": "°C"})], "tool_calls", set())


@each_family("lfm2", "gigachat-3", "kimi-k2")
def test_text_before_a_call_is_content(server, family):
    expected = ("", "One moment.", list(family.calls), "tool_calls", set())
    with puppet(server, family, "One moment." + family.calling) as model:
        assert outcome(server.chat(model, tools=TOOLS)) == expected
        assert outcome(server.chat(model, tools=STRICT)) == expected
