"""Sloppy calls are repaired with a warning, and well-formed ones are never touched."""

import json
import random

import pytest

from orchestrator.conversation import Tool
from orchestrator.formats.families import THINK
from orchestrator.formats.format import ChatFormat
from orchestrator.formats.harmony import Harmony
from orchestrator.formats.scanner import Scanner
from orchestrator.formats.syntax import TaggedArguments, is_tag, words
from tests.support.models.formats import SYNTAXES, parse, style_of
from tests.support.models.formats import call_text as call
from tests.support.models.formats import tagged_member as member
from tests.support.models.formats import written_arguments as written

KINDS = {"city": "string", "days": "integer", "lines": "array", "y": "number", "note": "string"}
SCHEMA = {"properties": {key: {"type": kind} for key, kind in KINDS.items()}}
TOOLS = [Tool("weather", parameters=SCHEMA), Tool("clock")]
OSLO = {"city": "Oslo", "days": 3}
REPAIRED = ["call_repaired"]
FAMILIES = [name for name in SYNTAXES if name != "harmony"]


TAGGED = [name for name in SYNTAXES if isinstance(style_of(name), TaggedArguments)]


def each_syntax(names):
    everyday = ("hermes", "qwen3-coder", "gemma")
    cases = [pytest.param(n, marks=[] if n in everyday else [pytest.mark.slow]) for n in names]
    return pytest.mark.parametrize("name", cases)


def read(name, text, *, prompt="", turn_ended=True):
    """Whole, and cut at every position at once."""
    format = ChatFormat(THINK, SYNTAXES[name])
    whole = parse(format, [text], TOOLS, prompt, turn_ended=turn_ended)
    assert parse(format, text, TOOLS, prompt, turn_ended=turn_ended) == whole, text
    return whole


def outcome(parsed):
    return parsed.content, parsed.loaded_calls, parsed.notices


def has_other_tags(name):
    return any(map(is_tag, SYNTAXES[name].markers - {SYNTAXES[name].trigger}))


@each_syntax([name for name in FAMILIES if has_other_tags(name)])
def test_a_call_without_its_opening_tag_is_a_call(name):
    text = call(name, written(name, OSLO)).removeprefix(SYNTAXES[name].trigger).lstrip()
    assert outcome(read(name, text)) == ("", [("weather", OSLO)], REPAIRED)
    assert outcome(read(name, f"Wait.\n{text}")) == ("Wait.", [("weather", OSLO)], REPAIRED)
    quotation = f"Like so:\n```\n{text}\n```"
    parsed = read(name, quotation)
    assert (parsed.content, parsed.calls) == (quotation, [])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qwen3-coder", "<function=clock>\n</function>"),
        ("qwen3-coder", "<tool_call>\n<function=clock>\n</tool_call>"),
        ("qwen3-coder", "<tool_call>\nclock>\n</function>\n</tool_call>"),
        ("qwen3-coder", '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>'),
        ("glm", '<tool_call>{"name": "clock", "arguments": {}}</tool_call>'),
        ("hermes", "<tool_call>{'name': 'clock', 'arguments': {}}</tool_call>"),
        ("hermes", '<tool_call>{name: "clock", arguments: {},}</tool_call>'),
        ("granite", '<|tool_call|>{"name": "clock", "arguments": {}}'),
        ("kimi", "<|tool_calls_section_begin|>functions.clock:0<|tool_call_argument_begin|>{}"),
    ],
)
def test_other_slips_in_the_tags(name, text):
    assert outcome(read(name, text)) == ("", [("clock", {})], REPAIRED)


@each_syntax(FAMILIES)
def test_a_call_with_no_tags_is_text_with_a_warning(name):
    text = '{"name": "weather", "arguments": {"city": "Oslo"}}'
    turned = '{"arguments": {"city": "Oslo"}, "name": "weather"}'
    for shown in (f"So: {text}", f"```json\n[{text}]\n```", turned, '[weather(city="Oslo")]'):
        assert outcome(read(name, shown)) == (shown, [], ["malformed_call"])
    for quiet in (text.replace("weather", "Al"), '{"weather": {"a": 1}}', "weather (wet)"):
        assert outcome(read(name, quiet)) == (quiet, [], [])


@each_syntax([name for name in FAMILIES if not SYNTAXES[name].ends_reasoning])
def test_only_a_call_that_ends_the_reply_ends_a_thought(name):
    text = call(name, written(name, OSLO)).strip()
    named = f"Use {SYNTAXES[name].trigger} here."

    def think(reply, turn_ended=True):
        parsed = read(name, reply, prompt="<think>", turn_ended=turn_ended)
        return parsed.reasoning, *outcome(parsed)

    assert think(f"{named}\n{text}") == (named, "", [("weather", OSLO)], REPAIRED)
    assert think(f"Hm.\n{text}\n</think>") == ("Hm.", "", [("weather", OSLO)], REPAIRED)
    assert think(named) == (named, "", [], [])
    assert think(f"{text} No.</think>Hi") == (f"{text} No.", "Hi", [], [])
    assert think(f"{text}</think>{text}") == (text, "", [("weather", OSLO)], [])
    assert think(text, turn_ended=False) == (text, "", [], [])


@each_syntax(TAGGED)
@pytest.mark.parametrize("left_open", ["city", "days", "note", "city days note"])
def test_any_parameter_may_be_left_open(name, left_open):
    values = OSLO | {"note": "a\nb"}
    members = (member(style_of(name), k, v, closed=k not in left_open) for k, v in values.items())
    text = "".join(members)
    assert outcome(read(name, call(name, text))) == ("", [("weather", values)], REPAIRED)
    assert outcome(read(name, call(name, text, text))) == ("", [("weather", values)] * 2, REPAIRED)


@each_syntax(TAGGED)
def test_a_parameter_may_be_both_empty_and_open(name):
    tags = style_of(name)
    days = member(tags, "days", "", closed=False).replace('string="true"', 'string="false"')
    text = days.removesuffix("\n") + member(tags, "city", "Oslo")
    assert outcome(read(name, call(name, text))) == ("", [("weather", {"city": "Oslo"})], REPAIRED)


@pytest.mark.parametrize(
    ("name", "text", "values"),
    [
        ("qwen3-coder", "<parameter=city>Oslo<parameter=days>3</parameter>", OSLO),
        ("qwen3-coder", "<parameter=city>\n<parameter=days>\n3\n</parameter>", OSLO | {"city": ""}),
        ("seed", "<parameter=days>3<parameter=city>Oslo</parameter>", OSLO),
    ],
)
def test_an_open_parameter_that_no_line_break_of_its_own_ends(name, text, values):
    assert outcome(read(name, call(name, text))) == ("", [("weather", values)], REPAIRED)


@each_syntax(TAGGED)
def test_a_tag_in_a_value_is_its_text(name):
    tags, closer = style_of(name), SYNTAXES[name].closer
    days = member(tags, "days", 1, closed=False)
    for text in (f"a{days}", f"a{days.replace('days', 'other')}", f"a{closer}\nb", f"a{closer}"):
        values = {"city": text, "days": 3}
        assert outcome(read(name, call(name, written(name, values))))[1:] == (
            [("weather", values)],
            [],
        )
    cut = call(name, "@").partition("@")[0] + member(tags, "city", f"a{closer} b", closed=False)
    assert read(name, cut, turn_ended=False).notices == ["call_cut"]


@each_syntax(TAGGED)
@pytest.mark.parametrize(
    ("key", "text", "values", "notices"),
    [
        ("days", "", {}, REPAIRED),
        ("lines", " ", {}, REPAIRED),
        ("note", "", {"note": ""}, []),
        ("lines", '["a\nb", "c"]', {"lines": ["a\nb", "c"]}, REPAIRED),
        ("lines", "[{'a': 'b\n\tc'},]", {"lines": [{"a": "b\n\tc"}]}, REPAIRED),
        ("lines", "[1, NaN]", {"lines": [1, None]}, REPAIRED),
        ("y", "-Infinity", {"y": None}, REPAIRED),
        ("note", "[NaN,]", {"note": "[NaN,]"}, []),
    ],
)
def test_a_tagged_value(name, key, text, values, notices):
    arguments = written(name, {key: text, "city": "Oslo"})
    if KINDS[key] != "string":
        arguments = arguments.replace('string="true"', 'string="false"', 1)
    parsed = read(name, call(name, arguments))
    assert outcome(parsed) == ("", [("weather", values | {"city": "Oslo"})], notices)


@each_syntax(["hermes", "mistral", "llama3", "deepseek-r1", "gemma"])
@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("NaN", None),
        ("[Infinity, -Infinity, nan, undefined, 1e999]", [None] * 5),
        ("[.5, 5., +1, 0x10, 007]", [0.5, 5, 1, 16, 7]),
        ("", None),
        ("[1, 2, ]", [1, 2]),
        ('"a\nb\t"', "a\nb\t"),
        (r'"\d+ C:\users"', r"\d+ C:\users"),
        ("'it's \"a\", {b}'", 'it\'s "a", {b}'),
    ],
)
def test_a_json_value(name, text, value):
    parsed = read(name, call(name, f'{{"y": {text}, "days": 3}}'))
    assert outcome(parsed) == ("", [("weather", {"y": value, "days": 3})], REPAIRED)


@pytest.mark.parametrize("text", ["nan", "-inf", "float('inf')", ""])
def test_a_python_value(text):
    parsed = read("lfm2", call("lfm2", f"y={text}, days=3"))
    assert outcome(parsed) == ("", [("weather", {"y": None, "days": 3})], REPAIRED)


def test_a_harmony_recipient_without_its_namespace():
    format = ChatFormat(Harmony(), SYNTAXES["harmony"])
    parsed = parse(format, "<|channel|>commentary to=clock json<|message|>{}", TOOLS)
    assert outcome(parsed) == ("", [("clock", {})], REPAIRED)


@pytest.mark.parametrize("text", ['say "hi", then go', 'x = {"a": "b"}', 'f({"a": "b"});'])
def test_gemma_with_the_same_quotes_inside(text):
    parsed = read("gemma", call("gemma", f'{{city:"{text}",days:3}}'))
    assert outcome(parsed) == ("", [("weather", {"city": text, "days": 3})], REPAIRED)


def test_a_number_too_large_in_arguments_that_are_a_string():
    parsed = read("hermes", call("hermes", json.dumps('{"y": 1e999}')))
    assert outcome(parsed) == ("", [("weather", {"y": None})], REPAIRED)


def test_gemma_with_no_quotes():
    parsed = read("gemma", call("gemma", "{city:New York,days:3}"))
    assert outcome(parsed) == ("", [("weather", {"city": "New York", "days": 3})], REPAIRED)


@pytest.mark.parametrize(
    "quotes", ['""', "''", "``", ('"', '<|"|>'), ('<|"|>', '"'), ('<|"|>', "")]
)
@pytest.mark.parametrize("text", ["*.{js,ts}", " a:b,  [c] <d> `e` f", 'say "hi" now', "None"])
def test_gemma_with_other_quotes(quotes, text):
    parsed = read("gemma", call("gemma", f"{{city:{text.join(quotes)}}}"))
    assert outcome(parsed) == ("", [("weather", {"city": text})], REPAIRED)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("hermes", '<tool_call>{"name": "weather", "arguments": {"city": "Oslo", "days": 3'),
        ("seed", call("seed", written("seed", OSLO)).partition("</function>")[0]),
    ],
)
def test_what_is_left_open_is_closed_only_if_the_model_ended_its_turn(name, text):
    assert outcome(read(name, text)) == ("", [("weather", OSLO)], REPAIRED)
    assert read(name, text, turn_ended=False).notices == ["call_cut"]


@each_syntax(FAMILIES)
def test_a_well_formed_call_is_never_changed(name):
    rng, syntax, style = random.Random(name), SYNTAXES[name], style_of(name)
    format = ChatFormat(THINK, syntax)
    unsayable = {getattr(style, "after_value", ""), getattr(style, "quote", "")}
    pieces = [*sorted(syntax.markers - unsayable), *"\n\t '\"\\,:{}[]<>`é", "NaN", "None", ",]"]
    pieces += ["\n<parameter=other>\n", "1", "days"]

    def text():
        return "".join(rng.choices(pieces, k=rng.randrange(6)))

    for _ in range(40):
        values = {"city": text(), "days": 3, "lines": [text(), [], None, True, -1.5e30], "note": ""}
        values = dict(rng.sample(sorted(values.items()), k=4))
        reply = "Hm.</think>Wait.\n" + call(name, arguments := written(name, values))
        size = rng.randrange(1, 9)
        chunks = [reply[start : start + size] for start in range(0, len(reply), size)]
        parsed = parse(format, chunks, TOOLS, "<think>", turn_ended=True)
        assert outcome(parsed) == ("Wait.", [("weather", values)], []), reply
        if arguments == json.dumps(values):
            assert parsed.calls[0][1] == arguments


@pytest.mark.slow
@each_syntax(FAMILIES)
def test_a_damaged_call_is_read_alike_wherever_it_is_cut(name):
    rng = random.Random(name)
    sound = call(name, written(name, OSLO), written(name, OSLO))
    for _ in range(100):
        start = rng.randrange(len(sound))
        text = rng.choice(["", "<think>"]) + sound[:start] + sound[start + rng.randrange(14) :]
        whole = read(name, text)
        assert whole.notices or all(isinstance(v, dict) for _, v in whole.loaded_calls)


@each_syntax(["hermes", "qwen3-coder", "glm"])
@pytest.mark.parametrize("prompt", ["", "<think>"])
def test_looking_ahead_reads_no_text_more_than_a_few_times(name, prompt, monkeypatch):
    syntax, taken, take = SYNTAXES[name], [], Scanner.take
    monkeypatch.setattr(Scanner, "take", lambda self, n: (taken.append(n), take(self, n))[1])
    opened = call(name, written(name, {"city": "@"})).partition("@")[0]
    closer = "".join(words(syntax.closer))
    for piece in (opened, opened.removeprefix(syntax.trigger), f"{opened}a{closer} and "):
        taken.clear()
        parse(ChatFormat(THINK, syntax), [piece] * 100, TOOLS, prompt, turn_ended=True)
        assert sum(taken) < 8 * 100 * len(piece)
