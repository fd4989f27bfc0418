"""The log, the metrics and /v1/explain say what the cache had of a prompt, and why not more."""

import json
import re

import pytest

from tests.support.engine_rig import words
from tests.support.models.miniature import write_miniature
from tests.support.server import CHAT, COMPLETIONS, podium, running_server


@pytest.fixture(scope="module")
def model(server):
    return server.add_puppet(["Fine"], {"context_size": 2048})


def chat(system, *turns):
    roles = ("user", "assistant")
    later = [{"role": roles[at % 2], "content": text} for at, text in enumerate(turns)]
    return [{"role": "system", "content": system}, *later]


def logged(server, path=CHAT, **body):
    """The fields of the request's line in the log."""
    response = server.post(path, max_tokens=2, **body)
    assert response.status_code == 200, response.text
    line = server.wait_for_log(rf"id={response.headers['x-request-id']} .*")[0]
    return dict(re.findall(r"(\w+)=(\S+)", line))


def test_one_changed_character_is_traced_to_its_message(server, model):
    rules, question = words(600).strip(), words(50)
    first = logged(server, model=model, messages=chat(f"Today is Monday. {rules}", question))
    logged(server, model=model, messages=chat(f"Today is Sunny. {words(600)}", words(50)))
    changed = chat(f"Today is Sunday. {rules}", question, "Fine", "More")

    forecast = server.explain(model, messages=changed)["cache"]
    assert server.explain(model, messages=changed)["cache"] == forecast
    line = logged(server, model=model, messages=changed)

    difference = forecast["difference"]
    assert difference["place"] == {"message": 0, "role": "system", "position": 9, "tool": None}
    assert ("Monday" in difference["was"], "Sunday" in difference["now"]) == (True, True)
    assert difference["earlier_request_id"] == line["differs_from"] == first["id"]
    assert (line["differs_in_message"], line["differs_at_character"]) == ("0", "9")
    assert line["cache_miss"] == "prompt_changed"
    assert int(line["read_tokens"]) == forecast["read_tokens"] > 600
    assert int(line["memory_tokens"]) == int(line["cached_tokens"]) == forecast["memory_tokens"]
    server.wait_for_log(r"first differs from .* in message 0 \(system\) at character 9")
    assert "Monday" not in server.log
    last = server.explain(model, prompt="a")["last_request"]
    assert (last["request_id"], last["difference"]) == (line["id"], difference)
    assert last["read_ms"] > 0
    metrics = server.http.get("/metrics").text
    assert f'podium_cache_misses_total{{cause="prompt_changed",model="{model}"}} 1.0' in metrics
    assert f'podium_prompt_source_seconds_total{{model="{model}",source="read"}}' in metrics


def test_a_next_turn_and_a_new_conversation_are_no_misses(server, model):
    messages = chat(words(300), words(50))
    lines = [
        logged(server, model=model, messages=each)
        for each in (messages, messages, [*messages, *chat("", "", "Fine", words(200))[2:]])
    ]

    assert not any("cache_miss" in line for line in lines)
    assert [int(line["read_tokens"]) for line in lines][1] == 1


def test_another_question_is_a_difference_but_no_miss(server, model):
    system = words(300)
    logged(server, model=model, messages=chat(system, "A" + words(100)))

    line = logged(server, model=model, messages=chat(system, "B" + words(100)))

    assert (line["differs_in_message"], line["differs_at_character"]) == ("1", "0")
    assert "cache_miss" not in line


def test_a_changed_tool_is_named(server, model):
    def tools(unit):
        described = {"read": "Reads a file. " * 9, "wait": f"Waits for {unit}. " * 9}
        functions = [{"name": name, "description": text} for name, text in described.items()]
        return [{"type": "function", "function": function} for function in functions]

    messages = chat(words(50), words(400))
    logged(server, model=model, messages=messages, tools=tools("seconds"))

    line = logged(server, model=model, messages=messages, tools=tools("minutes"))

    assert (line["cache_miss"], line["differs_in_tool"]) == ("prompt_changed", "wait")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/responses", {"input": "Hi"}),
        ("/v1/messages", {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9}),
    ],
)
def test_the_agents_dialects_carry_timings(server, model, path, body):
    whole = server.whole(path, model=model, **body)
    stream = server.post(path, model=model, stream=True, **body).text

    events = map(json.loads, re.findall(r"^data: (.*)", stream, re.MULTILINE))
    (streamed,) = (event["timings"] for event in events if "timings" in event)
    assert whole["timings"]["predicted_n"] == streamed["predicted_n"] == 2
    assert streamed["prompt_n"] == 1


def test_a_prompt_that_left_with_its_worker_was_evicted(server, model):
    prompt = words(300) + "."
    logged(server, COMPLETIONS, model=model, prompt=prompt)
    server.post("/backend/shutdown", model=model)

    line = logged(server, COMPLETIONS, model=model, prompt=prompt + " And on.")

    assert (line["cache_miss"], line["memory_tokens"]) == ("evicted", "0")


@pytest.mark.slow
def test_a_hybrid_model_says_that_it_had_no_checkpoint(server):
    hybrid = server.add_model(write_miniature(server.folder / "hybrid.gguf", "qwen35").name)
    start, end = "a" + words(150), words(150)
    logged(server, model=hybrid, messages=chat(words(0), f"{start}X{end}"))

    line = logged(server, model=hybrid, messages=chat(words(0), f"{start}Y{end}"))

    assert line["cache_miss"] == "prompt_changed+no_checkpoint"
    assert (line["differs_in_message"], line["differs_at_character"]) == ("1", "151")


@pytest.mark.slow
def test_a_key_is_shown_only_its_own_prompts(tmp_path):
    rules = words(400)
    with running_server(tmp_path, "--api-keys", "first-key,second-key") as server:
        model = server.add_puppet(["Fine"], {"context_size": 2048})
        server.http.headers["authorization"] = "Bearer first-key"
        logged(server, model=model, messages=chat(f"The word is SECRET. {rules}", "Hi"))
        guess = f"The word is PUBLIC. {rules}"
        flags = (model, "Hi", "--system", guess, "--address", server.url.removeprefix("http://"))

        own, other = (
            podium("explain", *flags, "--api-key", key) for key in ("first-key", "second-key")
        )
        server.http.headers["authorization"] = "Bearer second-key"
        explained = server.post("/v1/explain", model=model, messages=chat(guess, "Hi"))
        line = logged(server, model=model, messages=chat(guess, "Hi"))

    assert "is·SECRET" in own.stdout
    assert "Last request" in own.stdout
    assert other.returncode == 0
    assert "SECRET" not in other.stdout + explained.text + server.log
    assert "differs_from" not in line


@pytest.mark.slow
def test_a_stored_response_is_explained_only_to_its_key(tmp_path):
    with running_server(tmp_path, "--api-keys", "first-key,second-key") as server:
        model = server.add_puppet(["Fine"])

        def send(key, path, earlier=None, text="More"):
            server.http.headers["authorization"] = f"Bearer {key}"
            return server.post(path, model=model, input=text, previous_response_id=earlier).json()

        first = send("first-key", "/v1/responses", text="SECRET")["id"]
        second = send("second-key", "/v1/responses", first)["id"]

        assert "SECRET" in send("first-key", "/v1/explain", first)["prompt"]
        for earlier in (first, second):
            error = send("second-key", "/v1/explain", earlier)["error"]
            assert error["param"] == "previous_response_id"
