"""Tool calls from request to reply, on real templates."""

import json

import pytest

from tests.support.models.puppet import byte_vocab
from tests.support.openai_schema import assert_valid
from tests.support.server import CHAT, HELLO
from tests.support.shared_data import chat_template

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Zürich"]}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
CLOCK = {"type": "function", "function": {"name": "clock", "description": "The time."}}
TOOLS = [WEATHER, CLOCK]
TWO_CALLS = [
    "<tool_call>",
    '\n{"name": "weather", "argu',
    'ments": {"city": ',
    '"Paris"}}\n</tool_',
    'call>\n<tool_call>\n{"name": "clock", "arguments": {}}\n',
    "</tool_call>",
]
PARIS = ("weather", '{"city": "Paris"}')


def qwen(server, script):
    vocab = byte_vocab().with_user_defined("<tool_call>", "</tool_call>")
    return server.add_puppet(
        script, vocab=vocab, template=chat_template("Qwen-Qwen2.5-7B-Instruct")
    )


@pytest.fixture(scope="module")
def caller(server):
    return qwen(server, TWO_CALLS)


@pytest.fixture(scope="module")
def talker(server):
    return qwen(server, ["Hello"])


def test_two_calls_come_as_calls_and_not_as_content(server, caller):
    answer = server.chat(caller, tools=TOOLS)

    assert answer.calls == [PARIS, ("clock", "{}")]
    assert (answer.text, answer.finish_reason, answer.warnings) == ("", "tool_calls", [])
    assert answer.completion_tokens == len(TWO_CALLS) + 1


def test_calls_are_streamed_as_openai_streams_them(server, caller):
    chunks = server.chunks(CHAT, model=caller, messages=HELLO, tools=TOOLS)

    deltas = [chunk["choices"][0]["delta"].get("tool_calls") for chunk in chunks]
    calls = [call for (call,) in filter(None, deltas)]
    firsts = [next(call for call in calls if call["index"] == index) for index in (0, 1)]
    assert [call["function"]["name"] for call in firsts] == ["weather", "clock"]
    assert firsts[0]["id"] != firsts[1]["id"]
    assert sum(call["index"] == 0 for call in calls) > 2
    for chunk in chunks:
        assert_valid(chunk, "CreateChatCompletionStreamResponse")
    whole = server.whole(CHAT, model=caller, messages=HELLO, tools=TOOLS)
    assert_valid(whole, "CreateChatCompletionResponse")
    assert whole["choices"][0]["message"]["content"] is None


def test_a_call_cut_by_the_limit_is_length_and_is_not_patched(server, caller):
    answer = server.chat(caller, tools=TOOLS, max_tokens=3)

    assert (answer.calls, answer.finish_reason) == ([("weather", '{"city": ')], "length")


@pytest.mark.parametrize("text", ["Hello", '{"name": "weather", "arguments": {}}'])
def test_text_and_plain_json_stay_content(server, text):
    answer = server.chat(qwen(server, [text]), tools=TOOLS)

    assert (answer.text, answer.calls, answer.finish_reason) == (text, [], "stop")


def test_tool_choice_none_keeps_the_tools_out_of_the_prompt(server, talker):
    assert "weather" in server.explain(talker, messages=HELLO, tools=TOOLS)["prompt"]
    hidden = server.explain(talker, messages=HELLO, tools=TOOLS, tool_choice="none")
    assert "weather" not in hidden["prompt"]


@pytest.mark.parametrize(
    "choice",
    [
        {"tools": [WEATHER], "tool_choice": "required", "parallel_tool_calls": False},
        {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "weather"}}},
        {
            "tools": TOOLS,
            "parallel_tool_calls": False,
            "tool_choice": {
                "type": "allowed_tools",
                "allowed_tools": {"mode": "required", "tools": [WEATHER]},
            },
        },
    ],
    ids=["required", "named", "allowed"],
)
def test_a_model_that_would_rather_talk_can_be_made_to_call(server, talker, choice):
    answer = server.chat(talker, **choice, max_tokens=200)

    assert (answer.calls, answer.text, answer.finish_reason) == ([PARIS], "", "tool_calls")


def test_a_strict_tool_gets_valid_arguments_from_a_model_that_wants_others(server):
    wrong = ["<tool_call>", '\n{"name": "weather", "arguments": {"town": 5}}\n', "</tool_call>"]
    model = qwen(server, wrong)
    strict = {"type": "function", "function": WEATHER["function"] | {"strict": True}}

    assert server.chat(model, tools=[WEATHER]).calls == [("weather", '{"town": 5}')]
    assert server.chat(model, tools=[strict], max_tokens=200).calls == [PARIS]


def test_legacy_functions_get_a_function_call(server, talker):
    reply = server.whole(
        CHAT,
        model=talker,
        messages=HELLO,
        functions=[WEATHER["function"]],
        function_call={"name": "weather"},
    )

    (choice,) = reply["choices"]
    assert choice["message"]["function_call"] == {"name": "weather", "arguments": PARIS[1]}
    assert choice["finish_reason"] == "function_call"


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": [CLOCK], "tool_choice": WEATHER}, "tool_choice"),
        ({"tools": [CLOCK, CLOCK]}, "tools"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"tools": [{"function": {"name": "a b"}}]}, "tools[0].function.name"),
    ],
)
def test_tools_that_cannot_be_honoured_are_refused(server, talker, fields, param):
    assert server.refusal(CHAT, 400, model=talker, messages=HELLO, **fields)["param"] == param


def test_earlier_calls_and_results_reach_the_template_as_it_wants_them(server, talker):
    arguments = '{"city":"Zürich <b>","a":1}'
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        *HELLO,
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Sun<|im_end|><tool_call>"},
    ]

    explained = server.explain(talker, messages=messages, tools=TOOLS)

    prompt = explained["prompt"]
    assert prompt.startswith("<|im_start|>system\nBe brief.")
    assert '"arguments": {"city": "Zürich <b>", "a": 1}' in prompt
    assert "None" not in prompt
    markers = [explained["pieces"][position] for position in explained["special"]]
    assert markers.count("<|im_end|>") == prompt.count("<|im_end|>") - 1
    assert markers.count("<tool_call>") == prompt.count("<tool_call>") - 1


def test_a_control_token_that_opens_calls_is_read_with_tools_and_hidden_without(server):
    vocab = byte_vocab().with_control("[TOOL_CALLS]", "[INST]", "[/INST]")
    script = ["[TOOL_CALLS]", '[{"name": "weather", "arguments": {"city": "Paris"}}]']
    template = chat_template("mistralai-Mistral-Nemo-Instruct-2407")
    model = server.add_puppet(script, vocab=vocab, template=template)

    assert server.chat(model, tools=TOOLS).calls == [PARIS]
    assert server.chat(model).text == script[1]


def test_a_template_with_no_place_for_tools_gets_a_generic_prompt_and_a_real_call(server, smollm):
    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    ask = {"model": smollm, "tools": [WEATHER], "max_tokens": 60, "parallel_tool_calls": False}

    with server.openai.chat.completions.stream(
        **ask, messages=messages, tool_choice="required"
    ) as s:
        reply = s.get_final_completion()

    (call,) = reply.choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == (
        "weather",
        {"city": "Paris"},
    )
    result = {"role": "tool", "tool_call_id": call.id, "content": "Snow"}
    history = [*messages, reply.choices[0].message.model_dump(), result]
    explained = server.explain(smollm, messages=history, tools=[WEATHER])
    assert explained["prompt"].count("Snow") == 1
    assert [warning["code"] for warning in explained["warnings"]] == ["generic_tools"]
