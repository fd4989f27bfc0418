"""Sloppy calls and hard schemas, through a real worker and in every dialect."""

import json

import jsonschema
import pytest

from tests.e2e.text.test_families import FUNCTIONS, PLACE, STRICT, TOOLS, outcome, puppet
from tests.support.models.families import FAMILIES
from tests.support.server import CHAT, HELLO

pytestmark = pytest.mark.slow

OSLO = ("weather", {"city": "Oslo", "days": 3})
TEXT = {"type": "string"}
CITY, DAYS = "<parameter=city>\nOslo\n", "<parameter=days>\n3\n"
BODY = f"<function=weather>\n{CITY}</parameter>\n{DAYS}</parameter>\n</function>\n</tool_call>"
OPEN_BODY = BODY.replace("</parameter>\n", "", 1)


def hermes(arguments):
    return f'<tool_call>\n{{"name": "weather", "arguments": {arguments}}}\n</tool_call><|im_end|>'


@pytest.mark.parametrize(
    ("family", "text", "reasoning"),
    [
        ("qwen3-coder", f"{BODY}<|im_end|>", ""),
        ("qwen3.5", f"Look it up.\n<tool_call>\n{BODY}<|im_end|>", "Look it up."),
        ("qwen3-coder", f"<tool_call>\n{OPEN_BODY}<|im_end|>", ""),
        ("gemma-4", '<|tool_call>call:weather{city:"Oslo",days:3}<tool_call|><turn|>', ""),
    ],
    ids=["no opening tag", "open thought", "open parameter", "other quotes"],
)
def test_a_sloppy_call_is_repaired_in_every_dialect(server, family, text, reasoning):
    with puppet(server, FAMILIES[family], text) as model:
        expected = (reasoning, "", [OSLO], "tool_calls", {"call_repaired"})
        assert outcome(server.chat(model, tools=TOOLS)) == expected
        if family != "gemma-4":  # whose grammar leaves no other quotes
            assert outcome(server.chat(model, tools=STRICT)) == expected
        tools = [{"name": "weather", "input_schema": PLACE}]
        message = server.whole(
            "/v1/messages", model=model, messages=HELLO, max_tokens=200, tools=tools
        )
        tools = [{"type": "function", **FUNCTIONS[0]}]
        response = server.whole("/v1/responses", model=model, input="Hello", tools=tools)

    assert message["content"][-1]["input"] == OSLO[1]
    assert json.loads(response["output"][-1]["arguments"]) == OSLO[1]
    for reply in (message, response):
        assert "call_repaired" in [warning["code"] for warning in reply["warnings"]]


def test_what_no_grammar_held_is_checked_against_the_request(server):
    text = BODY.replace("3", "x") + "\n<function=clock>\n</function>\n</tool_call><|im_end|>"
    with puppet(server, FAMILIES["qwen3-coder"], text) as model:
        answer = server.chat(model, tools=STRICT, parallel_tool_calls=False)

    assert [name for name, _ in answer.calls] == ["weather"]
    assert set(answer.warning_codes) == {"call_repaired", "calls_dropped", "schema_violated"}


def test_an_enforced_call_keeps_arguments_that_come_in_another_order(server):
    with puppet(server, FAMILIES["qwen3"], hermes('{"days": 3, "city": "Oslo"}')) as model:
        answer = server.chat(model, tools=STRICT, tool_choice="required")

    assert outcome(answer) == ("", "", [OSLO], "tool_calls", set())


def test_a_document_that_breaks_an_unenforced_rule_has_a_warning_in_every_dialect(server):
    schema = {"type": "array", "items": TEXT, "uniqueItems": True}
    named = {"name": "tags", "schema": schema}
    with puppet(server, FAMILIES["qwen3-coder"], '["a", "a"]<|im_end|>') as model:
        answer = server.chat(model, response_format={"type": "json_schema", "json_schema": named})
        config = {"format": {"type": "json_schema", "schema": schema}}
        message = server.whole(
            "/v1/messages", model=model, messages=HELLO, max_tokens=200, output_config=config
        )
        text = {"format": {"type": "json_schema", **named}}
        response = server.whole("/v1/responses", model=model, input="Hello", text=text)

    assert answer.text == '["a", "a"]'
    for warnings in (answer.warnings, message["warnings"], response["warnings"]):
        assert [each["code"] for each in warnings] == ["schema_not_enforced", "schema_violated"]


@pytest.mark.parametrize(
    "value",
    [
        {"type": "object", "propertyNames": TEXT, "additionalProperties": TEXT, "maxProperties": 1},
        TEXT | {"format": "uuid4"},
        TEXT | {"format": "path"},
        TEXT | {"pattern": r"^(?!\.)(?!.*\.\.)[a-z.]+@[a-z]+\.[a-z]{2,}$"},
    ],
)
def test_a_real_model_gives_a_valid_document_for_zods_and_pydantics_schemas(server, smollm, value):
    schema = {"properties": {"email": value}, "required": ["email"], "additionalProperties": False}
    answer = server.chat(
        smollm,
        [{"role": "user", "content": "Ada's address is ada@example.com. Give it as JSON."}],
        response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": schema}},
        temperature=0,
        max_tokens=80,
    )

    jsonschema.validate(json.loads(answer.text), schema)
    assert "schema_violated" not in answer.warning_codes


@pytest.mark.parametrize(
    ("name", "keys", "question", "wanted"),
    [
        ("search", ["query"], "Find news about volcanoes", "volcanoes"),
        ("send_email", ["to", "subject"], "Email bob@example.com about lunch", "bob@example.com"),
    ],
)
def test_a_small_model_takes_its_arguments_from_the_user_and_not_from_the_example(
    server, smollm, name, keys, question, wanted
):
    parameters = {"type": "object", "properties": dict.fromkeys(keys, TEXT), "required": keys}
    tool = {"type": "function", "function": {"name": name, "parameters": parameters}}
    messages = [{"role": "user", "content": question}]

    reply = server.whole(
        CHAT, model=smollm, messages=messages, tools=[tool], tool_choice=tool, temperature=0
    )

    (call,) = reply["choices"][0]["message"]["tool_calls"]
    assert wanted in json.loads(call["function"]["arguments"])[keys[0]]
