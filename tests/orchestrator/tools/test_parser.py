import json
import random
from dataclasses import replace

import pytest

from orchestrator.conversation import Tool
from orchestrator.formats.call_reader import CallArguments, CallOpened
from orchestrator.formats.format import PLAIN
from orchestrator.formats.scanner import Scanner
from orchestrator.tools.parser import ToolCallParser
from tests.support.models.formats import SYNTAXES, parse, parse_at_every_cut

SCHEMA = {
    "properties": {
        "s": {"type": "string"},
        "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "n": {"type": "integer"},
        "code": {"$ref": "#/$defs/code"},
    },
    "$defs": {"code": {"enum": ["1", "2"]}},
}
TOOLS = [Tool("f", parameters=SCHEMA), Tool("g")]
CALL = '<tool_call>\n{"name": "f", "arguments": {"s": "x"}}\n</tool_call>'
# What comes before and after the string argument of a call.
AROUND_STRING = {
    "hermes": ('<tool_call>{"name": "f", "arguments": {"s": "', '"}}</tool_call>'),
    "llama3": ('{"name": "f", "parameters": {"s": "', '"}}'),
    "gemma": ('<|tool_call>call:f{s:<|"|>', '<|"|>}<tool_call|>'),
    "glm": ("<tool_call>f<arg_key>s</arg_key><arg_value>", "</arg_value></tool_call>"),
    "lfm2": ('<|tool_call_start|>[f(s="', '")]<|tool_call_end|>'),
}


def format_of(syntax):
    return replace(PLAIN, calls=SYNTAXES[syntax])


def read(syntax, text):
    return parse_at_every_cut(format_of(syntax), text, TOOLS)


@pytest.mark.parametrize(
    ("syntax", "text", "content", "calls"),
    [
        ("hermes", f"Wait.\n\n{CALL}\n{CALL}\n", "Wait.", [("f", {"s": "x"})] * 2),
        ("hermes", f"A\n{CALL}\nB", "A\nB", [("f", {"s": "x"})]),
        ("hermes", CALL.removesuffix("call>"), "", [("f", {"s": "x"})]),
        ("hermes", '<tool_call>{"arguments": {"n": 1}, "name": "f"}', "", [("f", {"n": 1})]),
        ("hermes", r'<tool_call>{"name":"f","arguments":"{\"n\": 1}"}', "", [("f", {"n": 1})]),
        ("hermes", '<tool_call>{"name": "g"}</tool_call>', "", [("g", {})]),
        ("llama3", '{"type": "function", "name": "g", "parameters": {}}', "", [("g", {})]),
        ("llama3", '<|python_tag|>{"name": "g"}; {"name": "g"}', "", [("g", {})] * 2),
        ("granite", '<|tool_call|>[{"name": "g", "arguments": {}}]', "", [("g", {})]),
    ],
)
def test_calls_as_models_write_them(syntax, text, content, calls):
    parsed = read(syntax, text)
    assert (parsed.content, parsed.loaded_calls) == (content, calls)
    assert (parsed.notices, parsed.unfinished) == ([], False)


@pytest.mark.parametrize("syntax", ["kimi", "apertus", "cohere", "hermes"])
def test_a_call_ends_an_open_thought_in_the_families_that_write_it_so(syntax):
    format, trigger = format_of(syntax), SYNTAXES[syntax].trigger
    rest = {
        "kimi": "<|tool_call_begin|>functions.g:0<|tool_call_argument_begin|>{}",
        "apertus": '[{"g": {}}]',
        "cohere": '[{"tool_name": "g", "parameters": {}}]',
        "hermes": '{"name": "g"}',
    }[syntax]
    parsed = parse_at_every_cut(format, f"<think>Hm.\n{trigger}{rest}", TOOLS)
    if syntax == "hermes":
        assert (parsed.reasoning, parsed.calls) == (f"Hm.\n{trigger}{rest}", [])
    else:
        assert (parsed.reasoning, parsed.calls, parsed.unclosed) == ("Hm.", [["g", "{}"]], False)


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_plain_text_and_plain_json_stay_content(syntax):
    for text in [" Hello <tool \n", "f is g", '{"name": "f"}', '{"name": "Al", "parameters": {}}']:
        parsed = parse(format_of(syntax), text, TOOLS)
        assert (parsed.content, parsed.calls, parsed.notices) == (text, [], [])


@pytest.mark.parametrize(
    "text",
    [
        "Write <tool_call> first.",
        CALL.replace('"f"', '"unknown"'),
        '<tool_call>{"name": "f", "s": "x"}</tool_call>',
        '<tool_call>{"arguments": {}}</tool_call>',
    ],
)
def test_what_is_no_call_is_left_as_written(text):
    parsed = read("hermes", text)
    assert (parsed.content, parsed.calls, parsed.notices) == (text, [], ["malformed_call"])


def test_broken_arguments_are_passed_on_and_spare_the_next_call():
    parsed = read("hermes", '<tool_call>{"name": "g", "arguments": {"a": [oops</tool_call>' + CALL)
    assert parsed.calls == [["g", '{"a": [oops'], ["f", '{"s": "x"}']]
    assert (parsed.content, parsed.notices, parsed.unfinished) == ("", ["malformed_call"], False)


@pytest.mark.parametrize("syntax", AROUND_STRING)
def test_arguments_stream_and_are_not_patched_when_cut_off(syntax):
    parser = ToolCallParser(format_of(syntax), TOOLS)
    opened = parser.feed(AROUND_STRING[syntax][0] + "ab")
    assert opened == [CallOpened("f"), CallArguments('{"s": "ab')]
    assert parser.feed("c") == [CallArguments("c")]
    assert (parser.finish(), parser.unfinished) == ([], True)


@pytest.mark.parametrize("syntax", AROUND_STRING)
def test_a_call_cut_anywhere_is_whole_or_flagged(syntax):
    text = "abc".join(AROUND_STRING[syntax])
    for cut in range(len(text)):
        parsed = parse(format_of(syntax), [text[:cut]], TOOLS)
        if not parsed.calls:
            assert parsed.content == text[:cut]
        elif not parsed.unfinished:
            assert parsed.loaded_calls == [("f", {"s": "abc"})]
        assert not (parsed.calls and parsed.content), text[:cut]


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("s", "null", "null"),
        ("s", "\n a\n", "\n a\n"),
        ("maybe", "None", None),
        ("maybe", "12", "12"),
        ("code", "1", "1"),
        ("n", "12", 12),
        ("n", "twelve", "twelve"),
        ("other", "NaN", "NaN"),
        ("other", "{'a': [True]}", {"a": [True]}),
    ],
)
def test_a_bare_value_has_the_type_that_the_schema_gives_it(key, text, value):
    call = f"<tool_call>\n<function=f>\n<parameter={key}>\n{text}\n</parameter>\n</function>"
    assert read("qwen3-coder", call).loaded_calls == [("f", {key: value})]


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_noise_is_read_alike_whole_and_by_character(syntax):
    rng, format = random.Random(syntax), format_of(syntax)
    pieces = [*sorted(format.markers), *'fg{}[]":, \n\\', '{"name": "f"', ', "arguments": {']
    for _ in range(60):
        lead = format.calls.start + format.calls.opener + rng.choice(["f", '{"name": "f"'])
        text = lead + "".join(rng.choices(pieces, k=10))
        assert parse(format, text, TOOLS) == parse(format, [text], TOOLS), text


@pytest.mark.parametrize("syntax", AROUND_STRING)
def test_long_arguments_are_not_read_again(syntax, monkeypatch):
    backlog, feed = [], Scanner.feed
    monkeypatch.setattr(
        Scanner, "feed", lambda self, text: (backlog.append(self.num_unread), feed(self, text))
    )
    value = "a </ {" * 2_000
    text = value.join(AROUND_STRING[syntax])
    parsed = parse(format_of(syntax), [text[n : n + 3] for n in range(0, len(text), 3)], TOOLS)
    assert json.loads(parsed.calls[0][1]) == {"s": value}
    assert max(backlog) < 20
