"""Tools under the Go templates and `function` blocks of LocalAI's gallery."""

import json

import pytest

from gallery.yaml_reader import load_yaml, read_yaml, resolve
from tests.support.models.puppet import byte_vocab
from tests.support.server import HELLO
from tests.support.shared_data import shared

CITY = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
STRICT = {"type": "function", "function": WEATHER["function"] | {"strict": True}}
TOOLS = [WEATHER, {"type": "function", "function": {"name": "clock"}}]
PARIS = ("weather", '{"city": "Paris"}')
MARKERS = "<|start_header_id|> <|end_header_id|> <|eot_id|> [TOOL_CALLS] <tool_call> </tool_call>"
slow = pytest.mark.slow


def gallery_model(server, base, script, **changes):
    text = read_yaml(shared(f"localai/gallery/{base}.yaml")).data["config_file"]
    config = resolve(load_yaml(text, base).data) | {"context_size": 4096} | changes
    return server.add_puppet(script, config, vocab=byte_vocab().with_control(*MARKERS.split()))


@pytest.fixture(scope="module")
def hermes(server):
    script = ["<scratchpad> Look. </scratchpad>\n", "<tool_call>", '\n{"arguments": {"city":\n']
    script += ['"Rome"}, "name": "weather"}\n', "</tool_call>"]
    return gallery_model(server, "hermes-2-pro-mistral", script)


@pytest.fixture(scope="module")
def chatml(server):
    script = ['{"arguments": ', '{"message": "', "Hi", " </s> there", '"}', ', "name": "answer"}']
    return gallery_model(server, "chatml", script)


@pytest.mark.parametrize("base", ["chatml", pytest.param("hermes-2-pro-mistral", marks=slow)])
def test_the_prompt_is_localais_byte_for_byte(server, request, base):
    model = request.getfixturevalue(base.split("-")[0])
    cases = json.loads(shared("localai/prompt-cases.json").read_text())
    cases = [case for case in cases if case["config"] == f"{base}.yaml" and case.get("tools")]

    assert cases
    for case in cases:
        explained = server.explain(model, messages=case["messages"], tools=case["tools"])
        assert (explained["prompt"], explained["warnings"]) == (case["expected"], [])


def test_hermes_gives_its_scratchpad_and_its_call(server, hermes):
    answer = server.chat(hermes, tools=TOOLS, stop=["\n"])

    assert (answer.text, answer.calls) == ("Look.", [("weather", '{"city": "Rome"}')])
    assert (answer.finish_reason, answer.warnings) == ("tool_calls", [])


@pytest.mark.parametrize(
    "fields",
    [{"tools": [STRICT]}, {"tools": TOOLS, "tool_choice": WEATHER}],
    ids=["strict", "named"],
)
def test_a_request_can_hold_a_call_although_the_grammar_is_off(server, hermes, fields):
    answer = server.chat(hermes, **fields, max_tokens=200, parallel_tool_calls=False)

    assert (answer.calls, answer.finish_reason) == ([PARIS], "tool_calls")


def test_a_call_of_the_pseudo_tool_is_a_reply_to_which_stop_words_apply(server, chatml):
    answer = server.chat(chatml, tools=TOOLS, max_tokens=100)

    assert (answer.text, answer.calls, answer.finish_reason) == ("Hi ", [], "stop")
    assert answer.warnings == []


def test_an_answer_that_is_cut_short_is_still_words(server, chatml):
    answer = server.chat(chatml, tools=TOOLS, max_tokens=3)

    assert (answer.text, answer.finish_reason, answer.warnings) == ("Hi", "length", [])


def test_required_takes_the_pseudo_tool_away(server, chatml):
    fields = {"tools": [WEATHER], "tool_choice": "required"}

    assert "'answer'" not in server.explain(chatml, messages=HELLO, **fields)["prompt"]
    assert server.chat(chatml, **fields, max_tokens=100).calls == [PARIS]


def test_a_schema_beside_tools_gives_a_document(server, chatml):
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": [1]}}}

    answer = server.chat(chatml, tools=[WEATHER], response_format=wanted, max_tokens=100)

    assert (answer.text, answer.calls) in (("[1]", []), ("", [PARIS]))


@slow
@pytest.mark.parametrize(
    ("base", "script", "calls"),
    [
        ("llama3.1-instruct", ["<function=weather>", PARIS[1], "</function>"], [PARIS]),
        ("llama3.1-instruct-grammar", ["<function=", "weather>", PARIS[1], "</function>"], [PARIS]),
        ("llama3.2-quantized", ["[weather(city='Paris')]"], [PARIS]),
        ("qwen-fcall", ['{"name": "weather", "arguments": ', PARIS[1], "}"], [PARIS]),
        (
            "mistral-0.3",
            [
                "[TOOL_CALLS]",
                f' [{{"name": "weather", "arguments": {PARIS[1]}}},',
                ' {"name": "clock", "arguments": {}}] [/TOOL_CALLS] and more',
            ],
            [PARIS, ("clock", "{}")],
        ),
    ],
)
def test_each_familys_calls_are_read(server, base, script, calls):
    model = gallery_model(server, base, script)

    answer = server.chat(model, tools=TOOLS, max_tokens=100)

    assert (answer.calls, answer.text, answer.finish_reason) == (calls, "", "tool_calls")
    assert set(answer.warning_codes) <= {"ignored_key", "foreign_markers"}
    assert server.chat(model, tools=TOOLS, tool_choice=WEATHER, max_tokens=200).calls == [PARIS]


@slow
def test_a_template_that_cannot_show_tools_gets_the_generic_prompt_and_says_why(server):
    template = {"chat": "{{.Input}}\nBot:", "function": "{{.Tools}}"}
    config = {"template": template, "function": {"response_regex": "(?P<name>a)(?=b)"}}

    explained = server.explain(server.add_puppet(["Hi"], config), messages=HELLO, tools=TOOLS)

    assert "You have these tools" in explained["prompt"]
    codes = {warning["code"] for warning in explained["warnings"]}
    assert codes == {"bad_regex", "template_failed", "ignored_key", "generic_tools"}
