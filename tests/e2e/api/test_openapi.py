"""The server against its own OpenAPI document."""

import jsonschema
import pytest

from tests.support.server import CHAT, COMPLETIONS, HELLO


@pytest.fixture(scope="module")
def model(server):
    return server.add_puppet(
        ["Hi", " there"], {"context_size": 2048, "parameters": {"max_tokens": 8}}
    )


@pytest.fixture(scope="module")
def document(server):
    return server.http.get("/openapi.json").json()


def validate(value, schema, document):
    jsonschema.validate(value, schema | {"components": document["components"]})


@pytest.mark.parametrize(
    ("path", "fields"),
    [(CHAT, {"messages": HELLO, "top_logprobs": 2}), (COMPLETIONS, {"prompt": "x", "logprobs": 2})],
)
def test_bodies_replies_events_and_errors_are_as_described(server, model, document, path, fields):
    operation = document["paths"][path]["post"]
    body = {"model": model, "stream_options": {"include_usage": True}} | fields
    takes = operation["requestBody"]["content"]["application/json"]["schema"]
    gives, fails = (operation["responses"][status]["content"] for status in ("200", "404"))

    validate(body, takes, document)
    validate(server.whole(path, **body), gives["application/json"]["schema"], document)
    for chunk in server.chunks(path, **body):
        validate(chunk, gives["text/event-stream"]["x-event-data"], document)
    refused = server.post(path, **body | {"model": "absent"})
    validate(refused.json(), fails["application/json"]["schema"], document)
    with pytest.raises(jsonschema.ValidationError):
        validate(body | {"temperature": -1}, takes, document)


@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": 1e-320, "top_p": 0, "typical_p": 0, "repeat_penalty": 0},
        {"temperature": 100, "mirostat": 1, "mirostat_tau": 0, "seed": 2**64 - 1, "n": 2},
        {"n": 10**30},
        {"model": "\0"},
        {"model": "a" * 5000},
        {"chat_template_kwargs": {"messages": 1, "self": 10**400}},
        {"tools": [{"function": {"name": "f", "parameters": {"properties": 5}}}]},
    ],
    ids=range(7),
)
def test_values_that_a_fuzzer_seldom_finds_give_no_500(server, model, fields):
    response = server.post(CHAT, **{"model": model, "messages": HELLO} | fields)

    assert response.status_code < 500, response.text


@pytest.mark.slow
def test_the_document_is_valid(document):
    import schemathesis

    schemathesis.openapi.from_dict(document).validate()


def test_a_models_card_is_as_described(server, model, document):
    gives = document["paths"]["/v1/models/{name}"]["get"]["responses"]["200"]["content"]

    card = server.http.get(f"/v1/models/{model}").json()

    validate(card, gives["application/json"]["schema"], document)
