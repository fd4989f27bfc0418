"""What a model's own template writes, the parsers read back and the grammar accepts."""

import pickle
from dataclasses import replace
from functools import cache

import pytest

from orchestrator.conversation import Conversation, OutputConstraints, Tool
from orchestrator.errors import TemplateRefused
from orchestrator.formats.format import PLAIN
from orchestrator.prompt.jinja.environment import BrokenTemplate
from orchestrator.prompt.jinja.template import JinjaTemplate
from orchestrator.tools.generic import calling_for
from tests.support.models.formats import (
    QUESTION,
    SYNTAXES,
    load,
    parse,
    parse_at_every_cut,
    template_names,
    vocabularies,
    written_turn,
)

TYPES = {"a": "array", "b": "boolean", "n": "number", "o": "object", "s": "string", "t": "string"}
SCHEMA = {
    "type": "object",
    "properties": {key: {"type": kind, "description": "Any."} for key, kind in TYPES.items()},
    "required": ["n"],
}
TOOLS = [Tool("find", "Finds.", SCHEMA, strict=True), Tool("find_all", "Lists.", strict=True)]
VARIED = {"a": [1, "]"], "b": False, "n": -1.5, "o": {"k": [None]}, "s": ' é🙂 "}\n\\<', "t": "42"}
SIMPLE = {"b": True, "n": 7, "s": 'a "b"\n<c'}
# Grammars are slow to compile, so `make test` takes only these, whose syntaxes differ most.
EVERYDAY = {
    "MiMo-VL",
    "Qwen3-Coder",
    "LFM2.5-Instruct",
    "google-gemma-4-31B-it",
    "openai-gpt-oss-120b",
}


@cache
def shows_tools(name):
    try:
        return "find_all" in load(name)[0].render_unguarded(Conversation((QUESTION,), (*TOOLS,)))
    except (TemplateRefused, BrokenTemplate):
        return False


@pytest.fixture(params=template_names())
def name(request):
    return request.param


# Given a text for its chunks, `parse` feeds it one character at a time.
@pytest.mark.parametrize("read", [parse, pytest.param(parse_at_every_cut, marks=pytest.mark.slow)])
def test_a_call_comes_back_as_it_was_written_or_the_format_is_generic(name, read):
    format = pickle.loads(pickle.dumps(load(name)[1]))
    assert format.generic != shows_tools(name)
    if format.generic:
        return
    calls = [("find", VARIED), ("find_all", {})]
    for turn in [calls] if format.calls.parallel else [calls[:1], calls[1:]]:
        parsed = read(format, written_turn(name, TOOLS, turn), TOOLS)
        assert parsed.loaded_calls == turn
        assert (parsed.content.strip(), parsed.notices, parsed.unfinished) == ("", [], False)


def test_the_share_of_templates_with_a_round_trip_is_as_the_manual_says():
    capable = [name for name in template_names() if shows_tools(name)]
    unwritten = [name for name in capable if not load(name)[1].template_writes_calls]
    assert len(capable) == 47
    assert unwritten == ["LFM2-8B-A1B", "LFM2.5-Instruct", "ibm-granite-granite-3.3-2B-Instruct"]


# MiroThinker's template fails on any assistant message.
@pytest.mark.parametrize("name", [name for name in template_names() if name != "MiroThinker"])
def test_reasoning_and_answer_come_back_without_markers(name):
    turn = written_turn(name, (), content="The answer.", reasoning="A thought.")
    format = load(name)[1]
    prompt = "Here are my reasoning steps:" if "Apriel-1.6" in name else ""
    parsed = parse(format, turn, prompt=prompt)
    assert parsed.content.strip() == "The answer."
    assert parsed.reasoning == ("A thought." if "A thought." in turn else "")


# Command R+ indents its JSON, where a grammar fixes the white space.
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in EVERYDAY else pytest.mark.slow)
        for name in template_names()
        if "r-plus" not in name
    ],
)
def test_the_grammar_accepts_what_the_template_writes_and_nothing_wrong(name):
    if not shows_tools(name):
        assert load(name)[1].generic
        return
    format = load(name)[1]

    def written(*calls):
        # A prompt, not the model, writes an empty thought.
        return written_turn(name, TOOLS, calls).split("</think>")[-1].strip("\n")

    right, bare = written(("find", SIMPLE)), written(("find_all", {}))
    both = written(("find", SIMPLE), ("find_all", {})) if format.calls.parallel else right
    wrong = [right.replace("find", "lose"), written(("find", {"n": "x"})), written(("find", {}))]
    wrong.append(written(("find", {"n": 1, "z": 1})))
    for vocabulary in vocabularies(format):
        forced, free, single = (
            calling_for(format, TOOLS).build_grammar(format, "", demands, vocabulary.control_tokens)
            for demands in (
                OutputConstraints(must_call=True),
                OutputConstraints(),
                OutputConstraints(parallel_calls=False),
            )
        )
        for grammar in (forced, free):
            for text in (right, bare, both):
                assert vocabulary.accepts(grammar, text), text
        for text in wrong:
            assert not vocabulary.accepts(forced, text), text
            # Without its marker, a call of no offered tool is only text.
            assert not vocabulary.accepts(free, text) or not parse(format, [text], TOOLS).calls
        assert vocabulary.accepts(single, both) == (both == right)
        answer = written_turn(name, (), content="Hi <b>.").split("</think>")[-1]
        assert vocabulary.accepts(free, answer), answer
        assert not vocabulary.accepts(forced, answer)


@pytest.mark.parametrize(
    ("name", "syntax"),
    [
        ("deepseek-ai-DeepSeek-V3.1", "deepseek-v3.1"),
        ("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "deepseek-r1"),
    ],
)
def test_deepseek_is_recognised_once_its_template_shows_tools(name, syntax):
    template, format = load(name)
    assert format.generic
    shown = replace(template, source="{{ tools | tojson }}" + template.source).detect_format()
    assert shown.calls == SYNTAXES[syntax]
    calls = [("find", VARIED), ("find_all", {})]
    parsed = parse_at_every_cut(shown, written_turn(name, (), calls), TOOLS)
    assert (parsed.loaded_calls, parsed.content) == (calls, "")


@pytest.mark.parametrize("source", ["{% if", "{{ raise_exception('no') }}", "{{ 1 / 0 }}", ""])
def test_a_template_that_cannot_render_has_the_plain_format(source):
    assert JinjaTemplate(source).detect_format() == PLAIN
