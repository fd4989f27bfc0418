import json
import random
from dataclasses import replace

import jsonschema
import pytest

from orchestrator.conversation import OutputConstraints, Tool
from orchestrator.errors import InvalidRequest
from orchestrator.formats.families import THINK
from orchestrator.formats.format import PLAIN, ChatFormat
from orchestrator.formats.harmony import HARMONY_CALLS, Harmony
from orchestrator.tools.generic import calling_for
from tests.support.models.formats import SYNTAXES, parse, vocabularies

THINKER = ChatFormat(THINK, SYNTAXES["hermes"])
HARMONY = ChatFormat(Harmony(), HARMONY_CALLS)
SCHEMA = {
    "type": "object",
    "properties": {
        "n": {"type": "integer", "minimum": 1, "maximum": 9},
        "tag": {"$ref": "#/$defs/tag"},
        "kind": {"enum": ["a", "b c", 3, None]},
        "note": {"anyOf": [{"type": "string", "maxLength": 3}, {"type": "null"}]},
        "tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}, "minItems": 1, "maxItems": 2},
    },
    "required": ["n", "tag"],
    "additionalProperties": False,
    "$defs": {"tag": {"type": "string", "pattern": "^[a-c/]{2}$"}},
}
DOCUMENT = '{"n": 3, "tag": "ab"}'
TOOL = Tool("f", parameters=SCHEMA)
CALL = f'<tool_call>\n{{"name": "f", "arguments": {DOCUMENT}}}\n</tool_call>'


def check(format, demands, accepted, rejected, tools=(), prompt=""):
    for vocabulary in vocabularies(format):
        grammar = calling_for(format, tools).build_grammar(
            format, prompt, demands, vocabulary.control_tokens
        )
        assert [text for text in accepted if not vocabulary.accepts(grammar, text)] == []
        assert [text for text in rejected if vocabulary.accepts(grammar, text)] == []


def test_there_is_no_grammar_where_nothing_is_demanded():
    assert calling_for(THINKER, [TOOL]).build_grammar(THINKER, "", OutputConstraints(), {}) == ""
    assert (
        calling_for(PLAIN, []).build_grammar(PLAIN, "", OutputConstraints(parallel_calls=False), {})
        == ""
    )


def test_a_document_follows_free_reasoning():
    demands, thought = OutputConstraints(json_schema=SCHEMA), "<tool_call> { é </thin\n</think>\n\n"
    wrong = [DOCUMENT.replace(*each) for each in [("3", "10"), ("ab", "ax"), (": ", ":  ")]]
    wrong += ["<think>a", f"<think>a</think>b</think>{DOCUMENT}"]
    check(THINKER, demands, [DOCUMENT, f"<think>{thought}{DOCUMENT}"], wrong)
    check(THINKER, demands, [thought + DOCUMENT], [DOCUMENT], prompt="<think>\n")
    check(THINKER, demands, [DOCUMENT], [f"<think></think>{DOCUMENT}"], prompt="</think>")
    check(PLAIN, demands, [DOCUMENT], [f"<think></think>{DOCUMENT}"])


def test_harmony_has_its_document_in_the_final_channel():
    analysis = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
    final = f"<|channel|>final<|message|>{DOCUMENT}"
    call = f"<|channel|>commentary to=functions.f <|constrain|>json<|message|>{DOCUMENT}"
    wrong = [DOCUMENT, analysis, final.replace("3", "0"), call.replace(".f", ".g")]
    check(
        HARMONY,
        OutputConstraints(json_schema=SCHEMA),
        [final, analysis + final, call],
        wrong,
        [TOOL],
    )


def test_gbnf():
    demands = OutputConstraints(gbnf='root ::= "yes" | "(" root ")"')
    check(THINKER, demands, ["yes", "<think>no</think>\n((yes))"], ["no", "(yes"])


def test_tools_and_a_schema_allow_either():
    check(
        THINKER,
        OutputConstraints(json_schema=SCHEMA),
        [DOCUMENT, CALL],
        ["Hi", "Hi" + CALL],
        [TOOL],
    )
    llama = replace(PLAIN, calls=SYNTAXES["llama3"])
    call = f'<|python_tag|>{{"name": "f", "parameters": {DOCUMENT}}}'
    check(llama, OutputConstraints(json_schema=SCHEMA), [DOCUMENT, call], ["Hi"], [TOOL])


def test_the_generic_format_holds_calls_and_leaves_answers_free():
    wrong = [CALL.replace("3", "0"), "Hi <tool_call> no"]
    check(PLAIN, OutputConstraints(), ["", "Hi {", f"Hi\n{CALL}\n{CALL}"], wrong, [TOOL])


def test_a_trigger_in_reasoning_binds_nothing():
    text = f"<think>Use <tool_call> now.</think>\n{CALL}"
    for demands in (OutputConstraints(), OutputConstraints(must_call=True)):
        check(THINKER, demands, [text, "\n" + text], [], [replace(TOOL, strict=True)])


def test_a_reply_may_end_with_a_call_in_its_open_thought():
    right = [f"Hm.{CALL}", f"{CALL} No.</think>{CALL}", f"{CALL}\n{CALL}\n"]
    for demands in (OutputConstraints(parallel_calls=False), OutputConstraints(must_call=True)):
        check(THINKER, demands, right, ["Hm.", f"{CALL} No."], [TOOL], prompt="<think>")


def test_a_call_that_ends_a_thought_is_held_like_any_other():
    call = (
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>"
        f"{DOCUMENT}<|tool_call_end|><|tool_calls_section_end|>"
    )
    right = [f"<think>Hm.{call}", f"<think>Hm.</think>{call}"]
    wrong = [f"<think>{call.replace('3', '0')}{rest}" for rest in ("", f"</think>{call}")]
    for demands in (OutputConstraints(), OutputConstraints(must_call=True)):
        check(
            ChatFormat(THINK, SYNTAXES["kimi"]), demands, right, wrong, [replace(TOOL, strict=True)]
        )


def test_the_end_of_gigachats_message_forces_no_call():
    format, end = replace(PLAIN, calls=SYNTAXES["gigachat-3.0"]), "<|message_sep|>\n\n"
    call = f'Hi{end}function call<|role_sep|>\n{{"name": "f", "arguments": {DOCUMENT}}}'
    right = ["Hi", f"Hi{end}", f"Hi{end}user", f"Hi{end}function result", call]
    check(
        format, OutputConstraints(), right, [call.replace("3", "0")], [replace(TOOL, strict=True)]
    )


def test_a_python_call_may_have_pythons_words_and_quotes():
    format = replace(PLAIN, calls=SYNTAXES["lfm2"])
    kinds = {"on": "boolean", "max-age": ["integer", "null"], "text": "string"}
    properties = {key: {"type": kind} for key, kind in kinds.items()}
    tool = Tool("f", parameters={"properties": properties | {"unit": {"enum": ["C"]}}}, strict=True)

    def calls(*arguments):
        return [f"<|tool_call_start|>[f({each})]<|tool_call_end|>" for each in arguments]

    right = calls("", "on=True, max-age=None", "on=false", r"text='a\'b', unit=" + '"C"')
    wrong = calls("on=1", "unit='F'", "text=a", "on=True, ", '"a"', "on=True, on=True")
    check(format, OutputConstraints(must_call=True), right, wrong, [tool])
    unsayable = replace(tool, parameters={"properties": {"a=b": {}}})
    with pytest.raises(InvalidRequest, match="cannot express the name 'a=b'"):
        calling_for(format, [unsayable]).build_grammar(format, "", OutputConstraints(), {})


@pytest.mark.parametrize(
    ("demands", "cause"),
    [
        (OutputConstraints(json_schema={"$ref": "#/$defs/gone"}), "gone"),
        (OutputConstraints(json_schema={"type": "integer", "minimum": 2, "maximum": 1}), "minimum"),
        (OutputConstraints(json_schema={"type": "string", "pattern": "("}), "regex"),
        (OutputConstraints(gbnf="root ::= gone"), "gone"),
        (OutputConstraints(gbnf='other ::= "a"'), "root"),
    ],
)
def test_what_cannot_be_compiled_is_refused_with_its_cause(demands, cause):
    with pytest.raises(InvalidRequest, match=cause):
        calling_for(PLAIN, []).build_grammar(PLAIN, "", demands, {})


def test_only_a_strict_tool_is_refused_for_its_schema():
    tool = Tool("f", parameters={"$ref": "#/$defs/gone"})
    check(PLAIN, OutputConstraints(must_call=True), [CALL], [CALL.replace(DOCUMENT, "1")], [tool])
    with pytest.raises(InvalidRequest, match=r"'f'.*gone"):
        calling_for(PLAIN, [replace(tool, strict=True)]).build_grammar(
            PLAIN, "", OutputConstraints(), {}
        )


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_whatever_a_forced_call_can_be_is_read_as_a_valid_call(syntax):
    format = HARMONY if syntax == "harmony" else replace(PLAIN, calls=SYNTAXES[syntax])
    tools, rng = [replace(TOOL, strict=True)], random.Random(syntax)
    prompt = "<|start|>assistant"
    for vocabulary in vocabularies(format):
        demands = OutputConstraints(must_call=True)
        grammar = calling_for(format, tools).build_grammar(
            format, prompt, demands, vocabulary.control_tokens
        )
        for _ in range(3):
            matcher, text = vocabulary.matcher(grammar), b""
            while not matcher.is_accepting():
                allowed = [token for token, bit in enumerate(matcher.compute_logit_bias()) if bit]
                if text.endswith(b"<|channel|>"):
                    allowed = [ord("c")]  # a random thought would never end
                matcher.consume_token(token := rng.choice(allowed))
                text += vocabulary.tokens[token]
            parsed = parse(format, [text.decode()], tools, prompt)
            assert (parsed.content, parsed.notices) == ("", []), text
            assert parsed.calls
            for _name, arguments in parsed.calls:
                jsonschema.validate(json.loads(arguments), SCHEMA)
