"""Talks to a server in Ollama's API."""

import json

from tests.support.server import HELLO

CHAT, GENERATE, SHOW = "/api/chat", "/api/generate", "/api/show"
DURATIONS = ("total_duration", "load_duration", "prompt_eval_duration", "eval_duration")


def frames(server, path, **body):
    response = server.post(path, **body)
    assert response.status_code == 200, response.text
    assert response.headers["content-type"] == "application/x-ndjson"
    *lines, end = response.text.split("\n")
    assert end == ""
    return [json.loads(line) for line in lines]


def both_ways(server, path, **body):
    """The whole reply, once the stream is seen to say the same."""
    whole, streamed = server.whole(path, **body, stream=False), frames(server, path, **body)
    assert [frame["done"] for frame in streamed] == [False] * (len(streamed) - 1) + [True]
    assert {frame["model"] for frame in streamed} == {body["model"]}
    assert _said(streamed) == _said([whole])
    for last in (whole, streamed[-1]):
        assert all(type(last[name]) is int and last[name] > 0 for name in DURATIONS)
        assert last["total_duration"] >= max(last[name] for name in DURATIONS[1:])
    return whole


def chat(server, model, messages=HELLO, **body):
    return both_ways(server, CHAT, model=model, messages=messages, **body)


def generate(server, model, prompt="Hello", **body):
    return both_ways(server, GENERATE, model=model, prompt=prompt, **body)


def refusal(server, path, status, **body):
    response = server.post(path, **body)
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/json"
    ((key, text),) = response.json().items()
    assert (key, type(text)) == ("error", str)
    return text


def loaded(server):
    return {entry["name"]: entry for entry in server.http.get("/api/ps").json()["models"]}


def listed(server):
    return {entry["model"]: entry for entry in server.http.get("/api/tags").json()["models"]}


def warned(reply):
    return {warning["code"]: warning["message"] for warning in reply["warnings"]}


def _said(some):
    parts = [frame.get("message", frame) for frame in some]
    ending = ("done_reason", "prompt_eval_count", "eval_count", "context", "warnings")
    return (
        "".join(part["content"] if "role" in part else part["response"] for part in parts),
        "".join(part.get("thinking", "") for part in parts),
        [call["function"] for part in parts for call in part.get("tool_calls", ())],
        [entry["token"] for frame in some for entry in frame.get("logprobs", ())],
        [some[-1].get(name) for name in ending],
    )
