"""From a YAML's `function` block and a request, to what a reply may be."""

from types import SimpleNamespace

import pytest

from orchestrator.config.schema.function import FunctionConfig
from orchestrator.config.templates import TemplateTexts
from orchestrator.conversation import OutputConstraints, Tool
from orchestrator.formats.format import PLAIN
from orchestrator.tools.function_block.planning import call_patterns, plan_calling
from tests.support.models.formats import vocabularies

SCHEMA = {"properties": {"n": {"type": "integer"}, "m": {"type": "integer"}}, "required": ["n"]}
CALL, NAME_FIRST = '{"arguments": {"n": 1}, "name": "f"}', '{"name": "f", "arguments": {"n": 1}}'
ANSWER = '{"arguments": {"message": "Hi"}, "name": "answer"}'
TAGGED, HERMES = '<function=f>{"n": 1}</function>', f"<tool_call>\n{NAME_FIRST}\n</tool_call>"
LLAMA = {"schema_type": "llama3.1"}
MIXED = LLAMA | {"mixed_mode": True}
OFF = {"grammar": {"disable": True}}


def plan(function, strict=False, name="f", **demands):
    config = SimpleNamespace(function=FunctionConfig.model_validate(function))
    model = SimpleNamespace(config=config, templates=TemplateTexts())
    tools = (Tool(name, parameters=SCHEMA, strict=strict),)
    return plan_calling(model, call_patterns(config.function), tools, OutputConstraints(**demands))


def bad(call):
    return call.replace("1", '"x"')


@pytest.mark.parametrize(
    ("function", "request_", "accepted", "rejected"),
    [
        (
            {},
            {},
            [CALL, ANSWER],
            ["Hi", bad(CALL), f"[{CALL}]", '{"arguments": {}, "name": "answer"}'],
        ),
        ({}, {"must_call": True}, [CALL], [ANSWER, "Hi"]),
        ({}, {"strict": True}, [CALL, "Hi", "\nHi {"], [ANSWER, bad(CALL), " " + bad(CALL)]),
        ({}, {"name": "answer"}, ["Hi"], [ANSWER]),
        ({}, {"json_schema": {"type": "object"}}, ["{}", HERMES], ["Hi", bad(HERMES)]),
        ({"disable_no_action": True}, {}, [CALL], [ANSWER, "Hi"]),
        ({"no_action_function_name": "say"}, {}, [ANSWER.replace("answer", "say")], [ANSWER]),
        ({"function_name_key": "action"}, {}, [NAME_FIRST.replace("name", "action")], [CALL]),
        ({"grammar": {"properties_order": "name,arguments"}}, {}, [NAME_FIRST], [CALL]),
        ({"grammar": {"prefix": "<go>\n"}}, {}, [f"<go>\n{CALL}"], [CALL]),
        ({"grammar": {"parallel_calls": True}}, {}, [CALL, f"[\n{CALL},\n{CALL}]"], ["[]"]),
        ({"grammar": {"parallel_calls": True}}, {"parallel_calls": False}, [CALL], [f"[{CALL}]"]),
        (
            {"grammar": {"parallel_calls": True, "disable_parallel_new_lines": True}},
            {},
            [f"[{CALL}, {CALL}]"],
            [f"[\n{CALL}]"],
        ),
        ({"grammar": LLAMA}, {}, [TAGGED], [CALL, "Hi", TAGGED * 2]),
        ({"grammar": MIXED}, {}, ["Hi", f"Hi {TAGGED}"], [bad(TAGGED), f"{TAGGED} Bye"]),
        ({"grammar": MIXED | {"no_mixed_free_string": True}}, {}, ["Hi", TAGGED], [f"Hi {TAGGED}"]),
        (
            {"grammar": MIXED | {"expect_strings_after_json": True, "parallel_calls": True}},
            {},
            [f"Hi {TAGGED} and {TAGGED} Bye"],
            [f"{TAGGED} and {bad(TAGGED)}"],
        ),
        ({"grammar": {"triggers": {"word": "<tool_call>"}}}, {}, ["Hi", HERMES], [bad(HERMES)]),
        ({"grammar": {"triggers": {"word": "Act:"}}}, {}, [f"So. Act: {CALL}"], ["Act: no"]),
        (OFF, {"must_call": True}, [NAME_FIRST], ["Hi"]),
        (
            OFF | {"json_regex_match": "<tool_call>(.*)"},
            {"must_call": True},
            [HERMES],
            [NAME_FIRST],
        ),
    ],
)
def test_what_a_reply_may_be(function, request_, accepted, rejected):
    calling = plan(function, **request_)
    demands = OutputConstraints(
        **{k: v for k, v in request_.items() if k not in ("strict", "name")}
    )

    for vocabulary in vocabularies(PLAIN):
        tokens = vocabulary.control_tokens
        grammar = calling.build_grammar(PLAIN, "", demands, tokens)
        assert [text for text in accepted if not vocabulary.accepts(grammar, text)] == []
        assert [text for text in rejected if vocabulary.accepts(grammar, text)] == []


@pytest.mark.parametrize("function", [OFF, {"grammar": {"mixed_mode": True}}])
def test_the_reply_is_free_where_the_yaml_allows_any_text(function):
    assert plan(function).shape is None
