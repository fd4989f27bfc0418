"""JSON and grammars, on the real 135M model."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pydantic
import pytest

from tests.support.server import CHAT, HELLO

ASK = [{"role": "user", "content": "Describe a cat called Tom, in JSON."}]
TEXT = {"type": "string", "maxLength": 20}


def record(required=None, **properties):
    required = list(properties) if required is None else required
    closed = {"required": required, "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def some(items, **bounds):
    return {"type": "array", "items": items, "maxItems": 3} | bounds


SCHEMAS = [
    record(name=TEXT),
    record(name=TEXT, age={"type": "integer", "minimum": 0, "maximum": 30}),
    record(weight={"type": "number", "exclusiveMinimum": 0.5, "exclusiveMaximum": 9.25}),
    record(debt={"type": "integer", "minimum": -90, "maximum": -10}),
    record(legs={"type": "integer", "multipleOf": 7, "minimum": 8, "maximum": 99}),
    record(indoor={"type": "boolean"}, owner={"type": "null"}),
    record(colour={"enum": ["black", "grün", "白", 'a "b"']}),
    record(kind={"const": "cat"}, mixed={"enum": [1, "one", None, [1], {"a": True}]}),
    record(chip={"type": "string", "pattern": "^[A-Z]{3}-[0-9]{4}$"}),
    record(motto={"type": "string", "minLength": 15, "maxLength": 18}),
    record(born={"type": "string", "format": "date"}),
    record(seen={"type": "string", "format": "date-time"}),
    record(id={"type": "string", "format": "uuid"}),
    record(address={"type": "string", "format": "ipv4"}),
    record(["name"], name=TEXT, nickname=TEXT),
    record(owner={"type": ["string", "null"], "maxLength": 10}),
    record(age={"anyOf": [{"type": "integer", "minimum": 1, "maximum": 9}, {"const": "old"}]}),
    record(toys=some(TEXT, minItems=2)),
    record(toys=some(record(name=TEXT, new={"type": "boolean"}), minItems=1)),
    record(home=record(city=record(name=TEXT, size={"enum": ["small", "large"]}))),
    record(**{'a key, with "quotes"': TEXT, "ünï": {"type": "boolean"}, "<|im_start|>": TEXT}),
    record(),
    {"$defs": {"pet": record(name=TEXT)}} | record(pets=some({"$ref": "#/$defs/pet"}, minItems=2)),
    {"definitions": {"n": {"enum": [3, 4]}}} | record(lives={"$ref": "#/definitions/n"}),
    record(name=TEXT, kittens=some({"$ref": "#"}, maxItems=1)),
    {"allOf": [{"type": "integer", "minimum": 40}, {"maximum": 45}]},
    {"oneOf": [record(type={"const": "cat"}, name=TEXT), record(type={"const": "dog"})]},
    some({"type": "integer", "minimum": 0, "maximum": 9}, minItems=3),
    some(some({"type": "boolean"}, minItems=1), minItems=1),
    {"type": "array", "prefixItems": [TEXT, {"type": "boolean"}], "items": False, "minItems": 2},
    {"type": "object", "additionalProperties": {"type": "boolean"}, "maxProperties": 2},
    {"enum": ["yes", "no"]},
    TEXT,
    {"type": "boolean"},
]


def following(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


@pytest.mark.parametrize(
    "schemas", [SCHEMAS[1::8], pytest.param(SCHEMAS, marks=pytest.mark.slow)], ids=["some", "all"]
)
def test_every_reply_that_stops_is_valid(server, smollm, schemas):
    def ask(schema):
        body = {"messages": ASK, "temperature": 0.9, "seed": 1, "max_tokens": 100}
        return server.whole(CHAT, model=smollm, response_format=following(schema), **body)

    with ThreadPoolExecutor(16) as threads:
        choices = [reply["choices"][0] for reply in threads.map(ask, schemas)]

    stopped = [
        pair for pair in zip(schemas, choices, strict=True) if pair[1]["finish_reason"] == "stop"
    ]
    assert len(stopped) >= 0.9 * len(schemas)
    for schema, choice in stopped:
        document = json.loads(choice["message"]["content"])
        jsonschema.validate(document, schema, format_checker=jsonschema.FormatChecker())


def test_the_clients_parse_helper_gets_its_object(server, smollm):
    class Cat(pydantic.BaseModel):
        name: str = pydantic.Field(max_length=12)
        indoor: bool

    reply = server.openai.chat.completions.parse(model=smollm, messages=ASK, response_format=Cat)

    assert reply.choices[0].message.parsed.name == "Tom"


def test_json_object_gives_an_object(server):
    model = server.add_puppet(['{"a": ', "[1]}", " and more"])

    assert server.chat(model, response_format={"type": "json_object"}).text == '{"a": [1]}'


def test_a_gbnf_grammar_holds_a_chat_and_a_healed_completion(server, smollm):
    grammar = 'root ::= ("Paris" | "Rome") " " [0-9]{2} "!"'

    chat = server.chat(smollm, ASK, grammar=grammar)
    completion = server.complete(smollm, "The capital of France is ", grammar=grammar)

    assert re.fullmatch(r"(Paris|Rome) \d\d!", chat.text)
    assert re.fullmatch(r"Paris \d\d!", completion.text)


@pytest.mark.parametrize("fields", [{}, {"logprobs": 1}])
def test_a_grammar_follows_a_prompt_that_ends_in_several_spaces(server, smollm, fields):
    answer = server.complete(smollm, "Answer:   ", grammar='root ::= "yes"', **fields)

    assert (answer.text, answer.finish_reason) == ("yes", "stop")


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"response_format": following({"$ref": "#/$defs/missing"})}, "missing"),
        ({"response_format": following({"type": "string", "pattern": "("})}, "regex"),
        ({"response_format": {"type": "json_schema"}}, "json_schema"),
        ({"response_format": {"type": "xml"}}, "json_object"),
        ({"grammar": "root ::= nothing"}, "nothing"),
    ],
)
def test_what_cannot_be_compiled_is_a_400_and_the_worker_lives(server, smollm, fields, says):
    assert says in server.refusal(CHAT, 400, model=smollm, messages=HELLO, **fields)["message"]
    assert "ended by signal" not in server.log


def test_no_stop_or_edit_spoils_a_document(server):
    document = {"html": "<s>a</s> [1] <|im_end|>"}
    config = {"stopwords": ["</s>"], "cutstrings": [r"\[\d\]"], "template": {"reply_prefix": ">"}}
    model = server.add_puppet(["Hi"], config)

    answer = server.chat(model, response_format=following({"const": document}), stop=[":"])

    assert (json.loads(answer.text), answer.finish_reason) == (document, "stop")
    assert answer.warning_codes == ["field_ignored"]
