"""The laws of prompt building, on every public template."""

import json
import random
import re
from dataclasses import replace

import pytest

from orchestrator.conversation import Conversation, Message, Tool, ToolCall
from orchestrator.errors import TemplateRefused
from orchestrator.prompt.turn_end import TurnEnd
from tests.support.models.chat_templates import (
    TEMPLATES,
    TOKENS,
    UNUSABLE,
    USABLE,
    WEATHER,
    converse,
    markers_of,
    texts_of,
)

every_template = pytest.mark.parametrize("name", USABLE)

SHAPES = [
    "s",
    "du",
    "ssu",
    "usuu",
    "sau",
    "unu",
    "ueu",
    "ue",
    "ucf",
    "utu",
    "surtau",
    "suptt",
    "uctu",
]
NO_PLACE_FOR_TOOLS = {
    "HuggingFaceTB-SmolLM3-3B",
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B",
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
    "deepseek-ai-DeepSeek-V3.1",
    "google-gemma-2-2b-it",
    "llama-cpp-rwkv-world",
    "microsoft-Phi-3.5-mini-instruct",
}
AWKWARD_SCHEMAS = [
    {},
    {"type": "object"},
    {"type": "object", "properties": {"spot": {}, "any": True}},
    {"properties": {"spot": {"type": ["string", "null"]}, "list": {"type": "array"}}},
    {"properties": {"spot": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"enum": [1, None]}}},
    {"properties": {"spot": {"anyOf": [{"type": "object"}, {"type": "null"}], "default": None}}},
]


def tools_for(name):
    return () if name in NO_PLACE_FOR_TOOLS else (WEATHER,)


def build(name, conversation):
    return TEMPLATES[name].build_prompt(conversation, markers_of(TEMPLATES[name]))


def assert_each_text_once(name, conversation):
    text = build(name, conversation)[0].text
    assert sorted(re.findall(r"Word\d+x", text)) == sorted(texts_of(conversation))
    assert not re.search(r"\d{18}", text)


def assert_random_conversations_arrive(name, seed, num_conversations):
    rng = random.Random(f"{name} {seed}")
    for _ in range(num_conversations):
        turns = [*"uuuaasdnetfc", "ct", "ptt", "pt", "xt", "rt"]
        shape = "".join(rng.choices(turns, k=rng.randint(1, 7)))
        continues = shape.endswith("a") and rng.random() < 0.5
        tools = rng.choice([(), tools_for(name)])
        assert_each_text_once(name, converse(shape, tools=tools, continue_final=continues))


@every_template
def test_each_text_reaches_the_prompt_once(name):
    for shape in SHAPES:
        assert_each_text_once(name, converse(shape, tools=tools_for(name) * (len(shape) % 2)))
    assert_random_conversations_arrive(name, seed=0, num_conversations=3)


@pytest.mark.slow
@every_template
def test_each_text_of_many_random_conversations_reaches_the_prompt_once(name):
    assert_random_conversations_arrive(name, seed=1, num_conversations=60)


def test_a_template_that_jinja_cannot_run_refuses_with_the_reason():
    with pytest.raises(TemplateRefused, match="cannot assign attribute"):
        build(UNUSABLE, converse("uau"))


@every_template
def test_equal_padded_and_quoted_texts_raise_no_alarm(name):
    roles = ["user", "assistant", "user", "assistant", "user"]
    prompt, notices = build(name, Conversation(tuple(Message(r, ' "Zwölf"\n') for r in roles)))
    assert (prompt.text.count("Zwölf"), notices) == (5, ())


@every_template
def test_tools_are_shown_whatever_their_schema_or_refused(name):
    if name in NO_PLACE_FOR_TOOLS:
        with pytest.raises(TemplateRefused, match="leave the tool 'get_weather' out"):
            build(name, converse("u", tools=(WEATHER,)))
        return
    for schema in AWKWARD_SCHEMAS:
        text = build(name, converse("u", tools=(Tool("find_it", parameters=schema),)))[0].text
        assert "find_it" in text
        assert "spot" in text or "properties" not in schema


@every_template
def test_arguments_are_neither_escaped_nor_quoted_twice(name):
    call = ToolCall("call_1", WEATHER.name, json.dumps({"city": "Zürich <b>"}))
    messages = (
        Message("user", "Hi"),
        Message("assistant", tool_calls=(call,)),
        Message("tool", "Rain", tool_call_id=call.id),
    )
    turn = build(name, Conversation(messages))[0].text.rpartition("Hi")[2]
    asks_for_escapes = name == "Reka-Edge"
    assert ("Z\\u00fcrich <b>" if asks_for_escapes else "Zürich <b>") in turn
    assert not re.search(r"\\\"|'city'|None", turn)


@every_template
def test_a_continued_prompt_ends_right_after_the_text(name):
    for text in ("It is", "It is ", "It is\n\n"):
        messages = (
            Message("system", "Be brief"),
            Message("user", "Hi"),
            Message("assistant", text),
        )
        prompt = build(name, Conversation(messages, continue_final=True))[0].text
        assert prompt.endswith(text)
        assert prompt.count("Be brief") == 1


@every_template
def test_markers_from_the_client_stay_text(name):
    def count_meant(typed):
        escaped = "".join(f"\\u{ord(character):04x}" for character in typed)
        call = ToolCall("call_1", "find", f'{{"key": "{escaped}"}}')
        messages = (
            Message("system", typed),
            Message("user", typed),
            Message("assistant", reasoning=typed, tool_calls=(call,)),
            Message("tool", typed, tool_call_id=call.id),
            Message("assistant", typed),
            Message(typed, typed),
        )
        tools = tuple(replace(tool, description=typed) for tool in tools_for(name))
        variables = {"date_string": typed, "model_identity": typed}
        prompt = build(name, Conversation(messages, tools, template_variables=variables))[0]
        meant = list(prompt.text)
        for start, end in prompt.plain:
            meant[start:end] = " " * (end - start)
        return {marker: "".join(meant).count(marker) for marker in markers}

    markers = sorted(markers_of(TEMPLATES[name]))
    assert count_meant(f"a {' '.join(markers)} z") == count_meant("plain")


TURN_ENDS = {
    "<|assistant_end|>": "Apertus",
    "<|end|>": "Apriel|Phi",
    "<seed:eos>": "Seed",
    "<|END_TEXT|>": "Cohere2",
    "<|END_OF_TURN_TOKEN|>": "command-r-plus",
    "<|END_RESPONSE|>": "command-r7b",
    "<|user|>": "GLM",
    "<|message_sep|>": "GigaChat",
    "</s>": "[Mm]istral",
    "<sep>": "Reka",
    "<｜end▁of▁sentence｜>": "deepseek",
    "<|eot_id|>": "meta-llama|meetkai|fireworks",
    "<end_of_turn>": "gemma-2",
    "<turn|>": "gemma-4",
    "<|end_of_text|>": "granite",
    "<|return|>": "gpt-oss",
    "": "rwkv",
    "<|im_end|>": "",
}


@every_template
def test_turn_end_is_what_closes_the_final_answer(name):
    marker = next(marker for marker, names in TURN_ENDS.items() if re.search(names, name))
    expected = TurnEnd(marker) if marker else TurnEnd(labels=("\n\nUser:", "\nUser:"))
    assert TEMPLATES[name].probe_turn_end(markers_of(TEMPLATES[name])) == expected
    assert TEMPLATES[name].probe_turn_end(frozenset()) == expected


@pytest.mark.parametrize(
    ("name", "sign_of_no_thinking"),
    [
        ("Qwen-Qwen3-0.6B", "<think>\n\n</think>"),
        ("GLM-4.6", "/nothink"),
        ("deepseek-ai-DeepSeek-V3.1", "<think></think>"),
        ("ByteDance-Seed-OSS", "skip the thinking"),
    ],
)
def test_effort_none_turns_thinking_off(name, sign_of_no_thinking):
    assert sign_of_no_thinking in build(name, converse("u", reasoning_effort="none"))[0].text
    assert sign_of_no_thinking not in build(name, converse("u", reasoning_effort="low"))[0].text


@pytest.mark.parametrize(
    "name", ["Qwen-Qwen3-0.6B", "openai-gpt-oss-120b", "mistralai-Ministral-3-14B-Reasoning-2512"]
)
def test_reasoning_goes_where_the_template_reads_it(name):
    ask, call, result = converse("uct").messages
    prompt, notices = build(name, Conversation((ask, replace(call, reasoning="Hmm."), result)))
    assert (prompt.text.count("Hmm."), notices) == (1, ())


def test_short_ids_keep_results_matched():
    text = build("mistralai-Mistral-Nemo-Instruct-2407", converse("uptt"))[0].text
    ids = re.findall(r'"id": "(\w{9})"', text)
    assert len(set(ids)) == 2
    assert re.findall(r'"call_id": "(\w+)"', text) == ids


@pytest.mark.parametrize(
    ("name", "numbers"),
    [("Kimi-K2-Instruct", "012"), ("Kimi-K2-Thinking", "012"), ("moonshotai-Kimi-K2", "010")],
)
def test_kimis_results_have_the_ids_of_their_calls_in_whatever_order_they_come(name, numbers):
    ask, calls, first, second, *rest = converse("upttct").messages
    prompt, notices = build(name, Conversation((ask, calls, second, first, *rest), (WEATHER,)))

    ids = [f"functions.get_weather:{number}" for number in numbers]
    results = re.findall(r"## Return of ([\w.:]+)(?:\n|\\n)(Word\d+x)", prompt.text)
    contents = [message.content for message in (first, second, rest[-1])]
    assert re.findall(r"<\|tool_call_begin\|>([\w.:]+)", prompt.text) == ids
    assert sorted(results) == sorted(zip(ids, contents, strict=True))
    assert notices == ()


def test_results_that_only_their_order_pairs_with_calls_are_put_in_that_order():
    ask, calls, first, second = converse("uptt").messages
    for name, is_reordered in (
        ("Qwen-Qwen3-0.6B", True),
        ("Mistral-Small-3.2-24B-Instruct-2506", False),
    ):
        text = build(name, Conversation((ask, calls, second, first)))[0].text
        assert (text.index(first.content) < text.index(second.content)) == is_reordered


def test_an_opening_assistant_is_not_shown_as_the_user():
    text = build("meta-llama-Llama-3.1-8B-Instruct", converse("au", tools=(WEATHER,)))[0].text
    assert "assistant<|end_header_id|>\n\nWord0x" in text


def as_openai(message):
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": json.loads(call.arguments)},
        }
        for call in message.tool_calls
    ]
    extras = {"tool_calls": calls, "tool_call_id": message.tool_call_id, "name": message.name}
    return {"role": message.role, "content": message.content} | {
        key: value for key, value in extras.items() if value
    }


@pytest.mark.slow
@every_template
def test_prompt_equals_transformers_where_nothing_is_adapted(name):
    utilities = pytest.importorskip("transformers.utils.chat_template_utils")
    function = {key: getattr(WEATHER, key) for key in ("name", "description", "parameters")}
    num_compared = 0
    for shape in ("u", "su", "suau", "uauau", "ssu", "uu", "uct", "suctau", "uxt", "uptt"):
        for tools in ((), tools_for(name)):
            messages = tuple(map(with_short_ids, converse(shape).messages))
            if name == "moonshotai-Kimi-K2":
                messages = with_kimis_ids(messages)
            conversation = Conversation(messages, tools)
            try:
                (expected,), _ = utilities.render_jinja_template(
                    [list(map(as_openai, messages))],
                    tools=[{"type": "function", "function": function}] if tools else None,
                    chat_template=TEMPLATES[name].source,
                    add_generation_prompt=True,
                    **TOKENS,
                )
            except Exception:
                continue
            if sorted(re.findall(r"Word\d+x", expected)) == sorted(texts_of(conversation)):
                assert TEMPLATES[name].render_unguarded(conversation) == expected
                num_compared += 1
    assert num_compared >= 3 or "firefunction" in name  # which needs variables of its own


def with_kimis_ids(messages):
    """This template makes up the id of a call, and leaves it to the caller to repeat that."""
    ids = {
        call.id: f"functions.{call.name}:{place}"
        for message in messages
        for place, call in enumerate(message.tool_calls)
    }
    return tuple(
        replace(
            message,
            tool_calls=tuple(replace(call, id=ids[call.id]) for call in message.tool_calls),
            tool_call_id=ids.get(message.tool_call_id, ""),
        )
        for message in messages
    )


def with_short_ids(message):
    calls = tuple(replace(call, id=f"abcdefgh{call.id[-1]}") for call in message.tool_calls)
    if message.role == "tool":
        return replace(
            message, name=WEATHER.name, tool_call_id=f"abcdefgh{message.tool_call_id[-1]}"
        )
    return replace(message, tool_calls=calls)
