"""LFM2's calls, against Python's own reading of them."""

import ast
import json
import random
from dataclasses import replace

import pytest

from orchestrator.conversation import Tool
from orchestrator.formats.families import LFM2
from orchestrator.formats.format import PLAIN
from tests.support.models.formats import parse, parse_at_every_cut

FORMAT = replace(PLAIN, calls=LFM2)
TOOLS = [Tool("f"), Tool("notes.add")]


def section(calls):
    return f"<|tool_call_start|>[{calls}]<|tool_call_end|>"


def read(calls):
    return parse_at_every_cut(FORMAT, section(calls), TOOLS)


@pytest.mark.filterwarnings("ignore:invalid escape")
@pytest.mark.parametrize(
    "literal",
    [
        *("''", '""', r"'it\'s'", '"a), g(b=1)]<|tool_call_end|>"', '"""a\n"b" c"""', r"r'\d\''"),
        *(r'"\d+\\"', r"'\x41\101\0\u00e9\U0001F642\a\v'", "'a\\\nb'", "u'é'"),
        *("-1", "+1.5e3", ".5", "1_000", "0x1F", "True", "None"),
        *("[]", "()", "{}", "(1, 'a',)", "[[1,],\n {'k': (None,), 2: {\"x\": False},}]"),
    ],
)
def test_a_value_is_what_python_makes_of_it(literal):
    value = json.loads(json.dumps(ast.literal_eval(literal)))
    parsed = read(f"f(a={literal}, b = {literal},), notes.add( )")
    assert parsed.loaded_calls == [("f", {"a": value, "b": value}), ("notes.add", {})]
    assert (parsed.content, parsed.notices) == ("", [])


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ('{"k": [true, null]}', {"k": [True, None]}),
        (r'"\ud83d\ude42\/"', "🙂/"),
        ("'a\nb'", "a\nb"),
        ('"a "b"\nc"\n', 'a "b"\nc'),
        ("'it's 'x' now'", "it's 'x' now"),
        (r'"C:\users\Ux"', r"C:\users\Ux"),
        ("{k: Oslo}", {"k": "Oslo"}),
        ("nan", None),
    ],
)
def test_what_models_write_beside_python(written, value):
    assert read(f"f(max-age={written})").loaded_calls == [("f", {"max-age": value})]


def test_any_value_comes_back_from_its_repr_and_from_json():
    rng = random.Random(0)

    def text():
        return "".join(rng.choices("a '\"\\\n\t,:()[]{}=<é🙂\x00\u2028", k=rng.randrange(6)))

    def value(depth):
        items = [value(depth - 1) for _ in range(rng.randrange(3) if depth else 0)]
        return rng.choice([text(), rng.random(), None, True, items, {text(): i for i in items}])

    for _ in range(300):
        meant = value(3)
        parsed = parse(FORMAT, section(f"f(a={meant!r}, b={json.dumps(meant)})"), TOOLS)
        assert parsed.loaded_calls == [("f", {"a": meant, "b": meant})]


@pytest.mark.parametrize("calls", ['f("Oslo")', "f(Oslo)", "other(a=1)", "f", ""])
def test_what_is_no_call_with_keywords_is_left_as_written(calls):
    parsed = read(calls)
    assert (parsed.content, parsed.calls, parsed.notices) == (
        section(calls),
        [],
        ["malformed_call"],
    )


@pytest.mark.parametrize("arguments", ["a=1, 2", "a=g(1)", "a=[1)", "a={1, 2}", "a=1 + 2"])
def test_broken_arguments_are_flagged_and_not_made_to_look_whole(arguments):
    parsed = read(f"f({arguments})")
    assert parsed.notices == ["malformed_call"]
    with pytest.raises(json.JSONDecodeError):
        json.loads(parsed.calls[0][1])


def test_deep_brackets_need_no_recursion():
    nested = "[" * 5_000 + "]" * 5_000
    assert parse(FORMAT, [section(f"f(a={nested})")], TOOLS).calls == [["f", f'{{"a": {nested}}}']]
