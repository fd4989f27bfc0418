from dataclasses import replace

import pytest

from orchestrator.conversation import Tool
from orchestrator.formats.families import THINK, THINK_TAGS
from orchestrator.formats.format import PLAIN, ChatFormat
from orchestrator.formats.harmony import HARMONY_CALLS, Harmony
from orchestrator.reply.reasoning import ReasoningText, start_reasoning
from tests.support.models.formats import parse_at_every_cut

CHATML = replace(PLAIN, reasoning=THINK, turn_header="<|im_start|>assistant")
TURN = "<|im_start|>user\n<think>Hi<|im_end|>\n<|im_start|>assistant\n"
HARMONY = ChatFormat(Harmony(), HARMONY_CALLS)
ANALYSIS, NEXT = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant"
FINAL = "<|channel|>final<|message|>"


@pytest.mark.parametrize(
    ("prompt_end", "text", "reasoning", "content", "unclosed"),
    [
        ("", "\n<think>\nplan\n\nmore\n</think>\n\n42\n", "plan\n\nmore", "42\n", False),
        ("", " 42 <think>a</think>", "", " 42 <think>a</think>", False),
        ("", "<thin", "", "<thin", False),
        ("", " \n", "", " \n", False),
        ("", "</think>\n42", "", "42", False),
        ("", "<think>plan</th", "plan</th", "", True),
        ("<think>\n", "plan</think>42</think>", "plan", "42</think>", False),
        ("<think>\n", "<think>plan</think>42", "plan", "42", False),
        ("<think>\n", "", "", "", True),
        ("<think>\n\n</think>\n\n", "\n42", "", "42", False),
        ("<think>\nFirst", " plan</think>42", " plan", "42", False),
        ("<think>a</think>It is", " <think>", "", " <think>", False),
        ("<call>a</call><result>b</result>", "<think>plan</think>42", "plan", "42", False),
    ],
)
def test_think_tags(prompt_end, text, reasoning, content, unclosed):
    parsed = parse_at_every_cut(CHATML, text, prompt=TURN + prompt_end)
    assert (parsed.reasoning, parsed.content, parsed.unclosed) == (reasoning, content, unclosed)


@pytest.mark.parametrize(("prompt", "content"), [("<think> Q\nA:", "a</think>b"), ("<think>", "b")])
def test_without_a_known_header_only_the_end_of_the_prompt_counts(prompt, content):
    assert parse_at_every_cut(PLAIN, "a</think>b", prompt=prompt).content == content


def test_only_what_is_ambiguous_is_held():
    splitter = start_reasoning(PLAIN, "")
    steps = [
        ("<th", [], 3),
        ("ink>a ", [ReasoningText("a")], 1),
        ("</th", [], 5),
        ("ink>4 ", ["4 "], 0),
    ]
    for chunk, parts, num_held in steps:
        assert (splitter.feed(chunk), splitter.num_held) == (parts, num_held)


@pytest.mark.parametrize(
    ("sign", "text", "content"),
    [
        ("<|START_RESPONSE|>", "<|START_RESPONSE|>42\n<|END_RESPONSE|>\n", "42"),
        ("<response></response>", "<think>a</think>\n<response>42</response>", "42"),
        ("<response></response>", "<response>42</response>", "<response>42</response>"),
    ],
)
def test_a_wrapper_is_no_part_of_the_answer(sign, text, content):
    format = replace(PLAIN, reasoning=dict(THINK_TAGS)[sign])
    assert parse_at_every_cut(format, text).content == content


@pytest.mark.parametrize(
    ("prompt_end", "text", "reasoning", "content", "unclosed"),
    [
        ("", f"{ANALYSIS}plan{NEXT}{FINAL}4", "plan", "4", False),
        ("", f"{ANALYSIS}a{NEXT}{ANALYSIS}b", "a\n\nb", "", True),
        ("", f"{ANALYSIS}a{NEXT}<|channel|>fin", "a", "", False),
        ("", "No header.", "", "No header.", False),
        (f"{FINAL}It is", " 4", "", " 4", False),
        (ANALYSIS, f"a{NEXT}{FINAL}4", "a", "4", False),
    ],
)
def test_harmony(prompt_end, text, reasoning, content, unclosed):
    prompt = f"<|start|>user<|message|>{ANALYSIS}{NEXT}{prompt_end}"
    parsed = parse_at_every_cut(HARMONY, text, prompt=prompt)
    assert (parsed.reasoning, parsed.content, parsed.unclosed) == (reasoning, content, unclosed)


@pytest.mark.parametrize(
    "header",
    [
        "<|channel|>commentary to=functions.f <|constrain|>json",
        " to=functions.f<|channel|>analysis",
    ],
)
def test_harmony_call_after_a_preamble(header):
    text = f'<|channel|>commentary<|message|>Wait.{NEXT}{header}<|message|>{{"a":1}}'
    parsed = parse_at_every_cut(HARMONY, text, [Tool("f")])
    assert (parsed.content, parsed.loaded_calls) == ("Wait.", [("f", {"a": 1})])
