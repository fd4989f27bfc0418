"""An operator sees the requests in flight, and stops them."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import httpx
import openai
import psutil
import pytest

from tests.support.models.puppet import write_puppet
from tests.support.server import CHAT, COMPLETIONS, HELLO, podium, running_server
from tests.support.streams import add_endless, streaming
from tests.support.waiting import eventually

POISON_FOLDER = str(Path(__file__).parents[2] / "support" / "poison")
POISON = {"PYTHONPATH": os.pathsep.join(filter(None, [POISON_FOLDER, os.getenv("PYTHONPATH")]))}
KEYS = ("--api-keys", "user-key", "--admin-keys", "admin-key", "--key-names", "ann,root")
USER = {"authorization": "Bearer user-key"}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A step that reads "?" hangs, and the watchdog is too patient to help."""
    folder = tmp_path_factory.mktemp("models")
    with running_server(folder, *KEYS, "--hang-timeout", "1h", env=os.environ | POISON) as server:
        server.http.headers["authorization"] = "Bearer admin-key"
        yield server


@pytest.fixture(scope="module")
def endless(server):
    return add_endless(server, context_size=200_000)


@pytest.fixture
def threads():
    with ThreadPoolExecutor() as threads:
        yield threads


def in_flight(server):
    return server.http.get("/backend/requests").json()["requests"]


def the_request(server, **fields):
    def matching():
        return [one for one in in_flight(server) if fields.items() <= one.items()]

    eventually(matching)
    return matching()[0]


def command(server, *arguments, key="admin-key"):
    return podium(*arguments, "--address", server.url.removeprefix("http://"), "--api-key", key)


def workers_of(server, model):
    return [one for one in server.http.get("/backend/ps").json()["workers"] if one["name"] == model]


def test_each_request_is_listed_with_its_state_and_none_of_its_text(server, threads):
    model = add_endless(server, parallel=1, parameters={"batch": 32})

    def ask(name, prompt):
        body = {"model": model, "prompt": prompt}
        headers = USER | {"x-request-id": name}
        return threads.submit(server.http.post, COMPLETIONS, json=body, headers=headers)

    replies = [ask("long", "secret " * 30 + "?" + "secret " * 30)]
    eventually(lambda: (the_request(server)["prompt"] or {}).get("read_tokens", 0) >= 192)
    replies.append(ask("behind", "secret"))
    behind = the_request(server, id="behind", state="queued")
    long = the_request(server, id="long")
    shown = command(server, "ps").stdout
    stopped = command(server, "stop", model)

    assert (long["key"], long["model"], long["kind"]) == ("ann", model, "chat")
    assert (long["state"], behind["waiting_for"]) == ("reading", "turn")
    assert (long["prompt"]["read_tokens"], long["prompt"]["tokens"]) == (192, 420)
    assert long["prompt"]["tokens_per_second"] > 0
    assert long["age_seconds"] > behind["age_seconds"] > 0
    assert re.search(rf"long +ann +{model} +chat +\d+ s +reading +192 of 420 tokens, \d", shown)
    assert re.search(rf"behind +ann +{model} +chat +\d+ s +queued +waiting for its turn", shown)
    assert not re.search("secret|user-key", shown + json.dumps([long, behind]))
    assert (stopped.returncode, stopped.stdout) == (0, f"{model!r} was unloaded.\n")
    for reply in replies:
        assert f"stopped {model!r}" in reply.result().json()["error"]["message"]
    assert (in_flight(server), workers_of(server, model)) == ([], [])


def openai_chat(server, model, stream):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="user-key")
    list(client.chat.completions.create(model=model, messages=HELLO, stream=stream))


def openai_responses(server, model, stream):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="user-key")
    list(client.responses.create(model=model, input="x", stream=stream))


def anthropic_messages(server, model, stream):
    client = anthropic.Anthropic(base_url=server.url, api_key="user-key", timeout=100)
    list(client.messages.create(model=model, messages=HELLO, max_tokens=150_000, stream=stream))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("ask", [openai_chat, openai_responses, anthropic_messages])
def test_a_cancelled_request_fails_in_its_own_dialect_and_is_not_sent_again(
    server, endless, threads, ask, stream
):
    reply = threads.submit(ask, server, endless, stream)
    request = the_request(server, state="generating")

    server.whole("/backend/cancel", id=request["id"])

    with pytest.raises((openai.APIError, anthropic.APIStatusError), match="operator cancelled"):
        reply.result()
    server.wait_for_log(f"id={request['id']} .*error=request_cancelled")
    eventually(lambda: not workers_of(server, endless)[0]["running"])


def test_of_two_requests_with_one_id_only_the_one_named_is_cancelled(server, endless):
    server.http.headers["x-request-id"] = "job/1"
    try:
        with streaming(server, endless), streaming(server, endless) as second:
            assert [one["id"] for one in in_flight(server)] == ["job/1", "job/1~2"]

            cancelled = command(server, "cancel", "job/1~2")

            assert second.read().chunks[-1]["error"]["code"] == "request_cancelled"
            assert [(one["id"], one["state"]) for one in in_flight(server)] == [
                ("job/1", "generating")
            ]
    finally:
        del server.http.headers["x-request-id"]
    assert cancelled.stdout == "The request job/1~2 was cancelled.\n"
    again = command(server, "cancel", "job/1~2")
    assert (again.returncode, "No request in flight" in again.stderr) == (1, True)


def test_only_an_admin_sees_and_cancels_requests(server, endless):
    with streaming(server, endless):
        request = the_request(server, state="generating")
        listed = server.http.get("/backend/requests", headers=USER)
        cancelled = server.http.post("/backend/cancel", json={"id": request["id"]}, headers=USER)
        shown = command(server, "ps", key="user-key")

        assert [one["id"] for one in in_flight(server)] == [request["id"]]
    assert (listed.status_code, cancelled.status_code) == (403, 403)
    assert (endless in shown.stdout, request["id"] in shown.stdout) == (True, False)
    assert "--admin-keys" in shown.stderr


@pytest.mark.parametrize(
    ("path", "body", "kind"),
    [
        (CHAT, {"messages": HELLO}, "chat"),
        ("/v1/embeddings", {"input": "x"}, "embeddings"),
        ("/v1/rerank", {"query": "x", "documents": ["x"]}, "rerank"),
        ("/v1/audio/speech", {"input": "x"}, "speech"),
        ("/v1/images/generations", {"prompt": "x"}, "images"),
        ("/v1/tokenize", {"content": "x"}, "tokenize"),
        ("/backend/load", {}, "load"),
    ],
)
def test_any_request_that_waits_for_a_load_can_be_cancelled(server, threads, path, body, kind):
    if not (server.folder / "slow.yaml").exists():
        write_puppet(server.folder / "slow.gguf", ["Hi"]).with_suffix(".slow").touch()
        server.add_model("slow.gguf", name="slow")
    (server.folder / "slow.slow").touch()
    reply = threads.submit(server.post, path, model="slow", **body)
    request = the_request(server, model="slow")
    assert (request["kind"], request["state"], request["waiting_for"]) == (kind, "queued", "load")

    if kind == "load":
        server.whole("/backend/shutdown", model="slow", force=True)
        assert workers_of(server, "slow") == []
    else:
        server.whole("/backend/cancel", id=request["id"])

    response = reply.result()
    assert (response.status_code, response.json()["error"]["code"]) == (400, "request_cancelled")
    assert response.headers["x-request-id"] == request["id"]


def test_force_ends_a_worker_that_answers_nothing_and_a_plain_shutdown_too(server, threads):
    model = add_endless(server, context_size=200_000, prompt_cache_path="cache")
    with streaming(server, model) as stream:
        worker = psutil.Process(workers_of(server, model)[0]["pid"])
        worker.suspend()
        patient = threads.submit(server.post, "/backend/shutdown", model=model)
        assert the_request(server, model=model)["state"] == "generating"

        server.whole("/backend/shutdown", model=model, force=True)

        assert stream.read().chunks[-1]["error"]["code"] == "request_cancelled"
    assert (worker.is_running(), patient.result().status_code) == (False, 200)
    server.wait_for_log("lacks the last prompts: The worker was stopped by force")
    assert server.complete(model, "x", max_tokens=2).text == "la-di"


def test_long_replies_share_the_model_again_soon_after_a_kill(server):
    model = add_endless(server, context_size=200_000)

    def states():
        return sorted(one["state"] for one in in_flight(server))

    with streaming(server, model) as first, streaming(server, model) as second:
        psutil.Process(workers_of(server, model)[0]["pid"]).kill()
        eventually(lambda: states() == ["generating", "queued"])
        assert server.complete(model, "x", max_tokens=2).text == "la-di"
        eventually(lambda: states() == ["generating", "generating"])
        server.whole("/backend/shutdown", model=model, force=True)

        for text in (first.read().text, second.read().text):
            assert text == ("la-di" * len(text))[: len(text)]


def test_a_load_by_hand_stops_waiting_for_room_when_its_client_leaves(tmp_path):
    with running_server(tmp_path, "--max-active-backends", "1") as server:
        busy, other = add_endless(server, context_size=200_000), server.add_puppet(["Hi"])
        with streaming(server, busy):
            with pytest.raises(httpx.ReadTimeout):
                server.http.post("/backend/load", json={"model": other}, timeout=1)
            server.wait_for_log(f"{other}: no longer waits for room")

            assert server.complete(busy, "x", max_tokens=2).text == "la-di"
