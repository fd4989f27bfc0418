"""What one client may take from the server, and what happens when it stalls or leaves."""

import json
import socket

import httpx
import psutil
import pytest

from tests.support.server import CHAT, COMPLETIONS, HELLO, running_server
from tests.support.streams import add_endless, status_of, streaming
from tests.support.waiting import eventually

LIMITS = {
    "--upload-limit": 1,
    "--max-json-depth": 5,
    "--max-json-values": 100,
    "--max-json-objects": 20,
    "--max-messages": 3,
    "--max-choices": 4,
    "--max-stops": 2,
    "--send-timeout": 0.3,
    "--keep-alive": 0,
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = [f"{flag}={value}" for flag, value in LIMITS.items()]
    with running_server(tmp_path_factory.mktemp("models"), *flags) as server:
        yield server


@pytest.fixture(scope="module")
def endless(server):
    model = add_endless(server)
    server.whole("/backend/load", model=model)
    return model


def worker_of(server, model):
    workers = server.http.get("/backend/ps").json()["workers"]
    return next(psutil.Process(one["pid"]) for one in workers if one["name"] == model)


def queued(server, model):
    models = server.http.get("/backend/ps").json()["models"]
    return next(one["queued"] for one in models if one["name"] == model)


@pytest.mark.parametrize(
    ("flag", "path", "fields_for"),
    [
        ("--max-messages", CHAT, lambda count: {"messages": HELLO * count}),
        ("--max-choices", CHAT, lambda count: {"messages": HELLO, "n": count}),
        ("--max-choices", COMPLETIONS, lambda count: {"prompt": ["x"] * count}),
        ("--max-stops", COMPLETIONS, lambda count: {"stop": ["x"] * count}),
        ("--max-json-values", COMPLETIONS, lambda count: {"user": [0] * (count - 4)}),
        ("--max-json-objects", COMPLETIONS, lambda count: {"user": [{}] * (count - 2)}),
        (
            "--max-json-depth",
            COMPLETIONS,
            lambda count: {"user": json.loads("[" * (count - 1) + "]" * (count - 1))},
        ),
    ],
)
def test_a_limit_is_exact_and_its_refusal_names_the_flag(server, endless, flag, path, fields_for):
    usual = {"model": endless, "max_tokens": 1} | ({} if path == CHAT else {"prompt": "x"})

    server.whole(path, **usual | fields_for(LIMITS[flag]))
    response = server.post(path, **usual | fields_for(LIMITS[flag] + 1))

    assert response.status_code == 400
    assert flag in response.json()["error"]["message"]


@pytest.mark.parametrize("chunked", [False, True])
def test_the_size_of_a_body_is_exact(server, endless, chunked):
    def post(size):
        body = json.dumps({"model": endless, "prompt": "x", "max_tokens": 1}).encode().ljust(size)
        return server.http.post(COMPLETIONS, content=iter([body]) if chunked else body)

    assert post(2**20).status_code == 200
    assert "--upload-limit" in post(2**20 + 1).json()["error"]["message"]


@pytest.mark.parametrize(
    "start",
    [
        b"Content-Length: 99999999999\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\nfffffff\r\n" + b" " * (2**20 + 1),
    ],
    ids=["declared", "chunked"],
)
def test_a_body_that_is_too_large_is_refused_before_its_end(server, start):
    url = httpx.URL(server.url)
    with socket.create_connection((url.host, url.port), timeout=30) as connection:
        connection.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\n".encode() + start)

        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_second_request_and_the_other_routes_are_served_during_a_stream(server, endless):
    with streaming(server, endless) as stream:
        title = server.complete(endless, "title", max_tokens=3)
        statuses = [server.http.get(path).status_code for path in ("/v1/models", "/healthz")]

        assert queued(server, endless) == 1
        text = stream.read(20).text

    assert (title.text, statuses) == ("la-dila", [200, 200])
    assert text == ("la-di" * len(text))[: len(text)]


def test_a_stream_tells_a_proxy_not_to_buffer_and_its_comments_can_be_turned_off(server):
    response = server.post(CHAT, model=server.add_puppet(["Hi"]), messages=HELLO, stream=True)

    assert response.headers["x-accel-buffering"] == "no"
    assert response.text.startswith("data: ")


@pytest.mark.slow
@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_stops_reading_is_dropped_and_holds_up_no_one(server, endless, stream):
    model = server.add_puppet(["a" * 4000, "b" * 4000], {"context_size": 4096}, loop=True)
    body = json.dumps({"model": model, "prompt": "x", "max_tokens": 2000, "stream": stream})
    num_dropped = server.log.count("--send-timeout")

    with server.raw_request(COMPLETIONS, body) as stalled:
        assert server.complete(endless, "x", max_tokens=2).text == "la-di"
        eventually(lambda: server.log.count("--send-timeout") > num_dropped, seconds=90)
        eventually(lambda: queued(server, model) == 0)

        peers = [one.raddr for one in psutil.Process(server.process.pid).net_connections()]
        assert stalled.getsockname() not in peers


@pytest.mark.slow
def test_a_client_that_leaves_during_its_prompt_stops_the_work(server, smollm):
    server.whole("/backend/load", model=smollm)
    worker = worker_of(server, smollm)
    body = {"model": smollm, "prompt": "one two " * 1000, "max_tokens": 1}

    with server.raw_request(COMPLETIONS, json.dumps(body)):
        eventually(lambda: status_of(worker).running == 1)

    eventually(lambda: status_of(worker).running == 0, seconds=90)
    assert status_of(worker).cached_tokens < 2000
    assert server.complete(smollm, "1, 2, 3,", max_tokens=2).text == " 4"


@pytest.mark.slow
def test_a_client_that_leaves_while_it_waits_for_room_is_never_served(tmp_path):
    with running_server(tmp_path, "--max-active-backends", "1") as server:
        busy, other = add_endless(server), server.add_puppet(["Hi"])
        body = json.dumps({"model": other, "prompt": "x", "stream": True})

        with streaming(server, busy):
            with server.raw_request(COMPLETIONS, body):
                eventually(lambda: other in server.http.get("/backend/ps").text)
                assert queued(server, other) == 1
            eventually(lambda: queued(server, other) == 0)

        assert server.complete(other, "x").text == "Hi"
        assert "error=client_left" in server.wait_for_log(f"status=499 model={other}.*")[0]


@pytest.mark.parametrize(
    ("path", "key"), [(CHAT, "messages"), ("/v1/messages", "messages"), ("/v1/responses", "input")]
)
@pytest.mark.parametrize(
    ("parts", "says"),
    [([{"type": "text"}] * 20, "--max-json-objects"), ([{"type": "video"}], "not supported")],
)
def test_too_many_parts_or_a_video_is_refused_in_each_dialect(
    server, endless, path, key, parts, says
):
    messages = [{"role": "user", "content": parts}]

    error = server.refusal(path, 400, model=endless, max_tokens=1, **{key: messages})

    assert says in error["message"]
