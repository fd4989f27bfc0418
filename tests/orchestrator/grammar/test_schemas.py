"""Properties in any order, and schemas of which llguidance by itself takes only a part."""

import json
import random
from dataclasses import replace
from itertools import permutations

import jsonschema
import pytest

from orchestrator.conversation import OutputConstraints, Tool
from orchestrator.formats.format import PLAIN
from orchestrator.grammar.validation import first_violation
from orchestrator.tools.generic import calling_for
from tests.support.models.formats import SYNTAXES, call_text, vocabularies, written_arguments

TEXT = {"type": "string"}
EMAIL = r"^(?!\.)(?!.*\.\.)[a-z.]+@[a-z]+\.[a-z]{2,}$"
UUID = "123e4567-e89b-42d3-a456-426614174000"
VOCABULARY = vocabularies(PLAIN)[0]


def record(required, **properties):
    return {"type": "object", "properties": properties, "required": required.split()}


def document_grammar(schema):
    demands = OutputConstraints(json_schema=schema)
    return calling_for(PLAIN, []).plan_grammar(PLAIN, "", demands, {})


def takes(grammar, value):
    return VOCABULARY.accepts(grammar.text, value if type(value) is str else json.dumps(value))


def call_checker(name, schema):
    """The grammar's warnings, and whether it takes a call with given arguments."""
    format = replace(PLAIN, calls=SYNTAXES[name])
    vocabulary = vocabularies(format)[1]
    grammar = calling_for(format, [Tool("weather", parameters=schema, strict=True)]).plan_grammar(
        format, "", OutputConstraints(must_call=True), vocabulary.control_tokens
    )

    def accepts(values):
        text = call_text(name, written_arguments(name, values))
        return vocabulary.accepts(grammar.text, text.replace("\n", "") if name == "lfm2" else text)

    return grammar.notices, accepts


@pytest.mark.parametrize("name", ["hermes", "mistral", "qwen3-coder", "glm", "gemma", "lfm2"])
def test_arguments_come_in_any_order(name):
    pair = record("a", a={"type": "integer"}, b={"type": "integer"})
    schema = record("text", text=TEXT, folder=TEXT, more={"type": "array", "items": pair})
    values = {"text": "todo", "folder": "src", "more": [] if name == "lfm2" else [{"b": 1, "a": 2}]}
    notices, accepts = call_checker(name, schema)
    assert not notices
    for keys in (*permutations(values), *permutations(values, 2)):
        assert accepts({key: values[key] for key in keys}) == ("text" in keys), keys
    assert not accepts(values | {"other": "x"})


def test_a_documents_optional_properties_go_anywhere_and_its_required_ones_in_order():
    node = record("why verdict", why=TEXT, note=TEXT, verdict=TEXT, next={"$ref": "#/$defs/node"})
    grammar = document_grammar({"$defs": {"node": node}, "$ref": "#/$defs/node"})
    inner = {"note": "", "why": "", "verdict": "", "more": [1]}
    assert takes(grammar, {"next": inner, "why": "", "verdict": "", "note": ""})
    assert not takes(grammar, {"verdict": "", "why": ""})
    assert not takes(grammar, inner | {"note": 1})
    assert not takes(grammar, '{"why": "", "verdict": "", "note": "", "note": ""}')


def test_the_values_of_a_map_have_a_free_order_too():
    grammar = document_grammar({"additionalProperties": record("a", a=TEXT, b=TEXT)})
    assert takes(grammar, {"x": {"b": "", "a": ""}, "y": {"a": ""}})
    assert not takes(grammar, {"x": {"b": ""}})


def test_an_object_may_have_more_properties_than_there_are_bits():
    keys = [f"k{number}" for number in range(70)]
    for required in (keys[:1], keys[:68]):
        grammar = document_grammar(record(" ".join(required), **dict.fromkeys(keys, TEXT)))
        assert takes(grammar, dict.fromkeys([keys[69], keys[68], *required], ""))
        assert not takes(grammar, dict.fromkeys([keys[69], *required[:-1]], ""))


def map_of(names):
    return {"type": "object", "propertyNames": names, "additionalProperties": TEXT}


def set_of(items, **more):
    return {"type": "array", "items": items, "uniqueItems": True, **more}


PETS = [{"$ref": f"#/$defs/{kind}"} for kind in ("cat", "dog")]
DEFS = {kind: record("kind", kind={"const": kind}) for kind in ("cat", "dog")}
# The schema, a value that fits, one that is refused, and the rule that a warning names.
RELAXED = [
    (map_of(TEXT), {"a": "b"}, {"a": 1}, ""),
    (map_of({"enum": ["a", "b"]}), {"b": "", "a": ""}, {"c": ""}, ""),
    (map_of({"pattern": "^[a-z]$"}), {"a": ""}, {"A": ""}, ""),
    (map_of({"type": "string", "maxLength": 2}), {"ab": ""}, {"abc": ""}, ""),
    (map_of({"format": "uuid"}), {UUID: ""}, {UUID: 1}, "propertyNames"),
    (TEXT | {"format": "path", "maxLength": 3}, "a/b", "a/bc", "format 'path'"),
    (TEXT | {"format": "uuid4"}, UUID, UUID.replace("-4", "-1"), "format 'uuid4'"),
    (TEXT | {"format": "base64"}, "YQ==", "YQ=", "format 'base64'"),
    (TEXT | {"pattern": EMAIL}, "a.b@c.de", "a..b@c.de", "pattern"),
    (TEXT | {"pattern": r"^(?=.*\d)(?=.*[A-Z]).{4,}$"}, "abC1", "abc1", "pattern"),
    (TEXT | {"pattern": r"^(?!^[-+.]*$)[+-]?\d*\.?\d*$"}, "1.5", "-.", "pattern"),
    (TEXT | {"pattern": r"^([a-z]+)(?<!x)-\1\b$"}, "a-a", "1-1", "pattern"),
    (set_of(TEXT, maxItems=2), ["a", "b"], ["a", "b", "c"], "uniqueItems"),
    (set_of({"enum": [1, 2, 3]}, minItems=2), [3, 1], [1, 1], "uniqueItems"),
    (set_of(TEXT, uniqueItems=False), ["a", "a"], [1], ""),
    ({"type": "array", "contains": {"const": 1}}, [1], [], "contains"),
    ({"type": "integer", "minimum": 1, "not": {"const": 3}}, 2, 0, "not"),
    ({"anyOf": [{"not": {}}, {"type": "integer"}]}, 1, [], ""),
    ({"type": "number", "minimum": 0, "maximum": 1.7e308}, 1.5, -1, "maximum"),
    ({"oneOf": PETS}, {"kind": "dog"}, {"kind": "cow"}, ""),
    ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, 1.5, [], "oneOf"),
    (record("", a=TEXT) | {"minProperties": 1}, {"a": ""}, {"a": 1}, "minProperties"),
    (record("", a=TEXT) | {"unevaluatedProperties": False}, {"a": ""}, {"b": ""}, ""),
    (record("a", a=TEXT) | {"dependentRequired": {"b": ["a"]}}, {"a": ""}, {}, "dependentRequired"),
    (record("a", a=TEXT) | {"if": {}, "then": {"required": ["a"]}}, {"a": ""}, {}, "then"),
    (record("format", format={"const": {"not": 1}}), {"format": {"not": 1}}, {"format": {}}, ""),
]


@pytest.mark.parametrize(("schema", "right", "wrong", "rule"), RELAXED)
def test_as_much_as_can_be_is_enforced_and_the_rest_is_named(schema, right, wrong, rule):
    deep = {"type": "array", "items": {"anyOf": [{"$ref": "#/$defs/it"}, {"type": "null"}]}}
    grammar = document_grammar(record("v", v=deep) | {"$defs": DEFS | {"it": schema}})
    assert takes(grammar, {"v": [right]})
    assert not takes(grammar, {"v": [wrong]})
    assert [notice.code for notice in grammar.notices] == ["schema_not_enforced"] * bool(rule)
    assert all(f"{rule} at #/$defs/it" in notice.message for notice in grammar.notices)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hermes", "qwen3-coder", "gemma", "lfm2"])
def test_a_strict_tool_may_have_such_a_schema(name):
    for schema, right, wrong, rule in RELAXED:
        if name == "lfm2" and not isinstance(right, int | float):
            continue  # its enforced values are JSON, which `repr` does not write
        notices, accepts = call_checker(name, record("v", v=schema) | {"$defs": DEFS})
        assert notices or not rule
        if name != "gemma" or not isinstance(right, dict):
            assert accepts({"v": right}), schema
            assert not accepts({"v": wrong}), schema


@pytest.mark.slow
@pytest.mark.parametrize("schema", [case[0] for case in RELAXED])
def test_a_random_document_is_valid_unless_there_is_a_warning(schema):
    schema = record("v", v=schema, w={"type": "null"}) | {"additionalProperties": False}
    grammar, rng = document_grammar(schema | {"$defs": DEFS}), random.Random(0)
    for _ in range(10):
        matcher, text = VOCABULARY.matcher(grammar.text), b""
        while not matcher.is_accepting():
            allowed = [token for token, bit in enumerate(matcher.compute_logit_bias()) if bit]
            closing = [token for token in allowed if token in b'"]},@.1A']
            matcher.consume_token(token := rng.choice(rng.choice([allowed, closing or allowed])))
            text += VOCABULARY.tokens[token]
        document = json.loads(text)
        if not grammar.notices:
            jsonschema.validate(document, schema | {"$defs": DEFS})


def test_a_finished_document_is_checked_against_the_whole_schema():
    schema = record("tags", tags=set_of(TEXT))
    assert first_violation(schema, '{"tags": ["a", "a"]}') == "uniqueItems at $.tags"
    assert first_violation(schema, '{"tags": ["a", "b"]}') == ""
    assert first_violation({"$ref": "elsewhere.json"}, "1") == ""
