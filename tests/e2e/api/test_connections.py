"""Clients that offer another protocol, send huge headers, stall, or crowd the server."""

import http.client
import json
import resource
import select
import socket
import time
from contextlib import ExitStack
from functools import partial

import httpx
import psutil
import pytest

from tests.support.server import CHAT, COMPLETIONS, HELLO, running_server
from tests.support.streams import add_endless

OFFERS = {
    "h2c": b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n",
    "websocket": b"Connection: upgrade, close\r\nUpgrade: websocket\r\n",
}
READY = b"GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ["--header-limit=4", "--header-timeout=500ms", "--body-timeout=500ms"]
    with running_server(tmp_path_factory.mktemp("models"), *flags) as server:
        yield server


def connect(server):
    url = httpx.URL(server.url)
    return socket.create_connection((url.host, url.port), timeout=30)


def head(more=b"", path=CHAT):
    return b"POST %b HTTP/1.1\r\nHost: localhost\r\n%b" % (path.encode(), more)


def post(body, more=b"", path=CHAT):
    data = json.dumps(body).encode()
    return head(b"%bContent-Length: %d\r\n\r\n%b" % (more, len(data), data), path)


def reply_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())


def code_on(connection):
    status, body = reply_on(connection)
    return status, body["error"]["code"]


def all_on(connection):
    return b"".join(iter(partial(connection.recv, 2**16), b""))


# The 404 for this model shows that the whole body arrived, and takes no worker.
ASKING = {"model": "absent", "messages": HELLO}
UNDERSTOOD = (404, "model_not_found")


@pytest.mark.parametrize("offer", OFFERS)
@pytest.mark.parametrize("piece", [1, 50, 10**6])
def test_an_offer_of_another_protocol_is_passed_over(server, offer, piece):
    request = post(ASKING, OFFERS[offer])
    with connect(server) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for start in range(0, len(request), piece):
            connection.sendall(request[start : start + piece])

        assert code_on(connection) == UNDERSTOOD
    assert "upgrade" not in server.log.lower()


def test_so_is_one_with_a_chunked_body_among_pipelined_requests(server):
    data = json.dumps(ASKING).encode()
    framing = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(data), data)
    ready = READY.replace(b"\r\n\r\n", b"\r\n" + OFFERS["h2c"] + b"\r\n")
    with connect(server) as connection:
        connection.sendall(
            ready + head(OFFERS["h2c"] + framing) + post(ASKING, OFFERS["websocket"])
        )

        replies = all_on(connection)

    assert (replies.count(b"200 OK"), replies.count(b"model_not_found")) == (1, 2)


def test_so_is_one_that_waits_for_leave_to_send_its_body(server):
    start, _, body = post(ASKING, OFFERS["h2c"] + b"Expect: 100-continue\r\n").partition(
        b"\r\n\r\n"
    )
    with connect(server) as connection:
        connection.sendall(start + b"\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(body)

        assert code_on(connection) == UNDERSTOOD


@pytest.mark.parametrize(
    ("start", "filler", "count"),
    [
        (head(b"Cookie: "), b"x", 10**7),
        (head(b"Cookie: "), b"x", 4096),
        (head(OFFERS["h2c"] + b"Cookie: "), b"x", 4096),
        (head(), b"a: b\r\n", 10**6),
        (b"GET /", b"x", 10**7),
        (b"", b"\r\n", 10**6),
    ],
    ids=["huge", "just over", "with an offer", "many", "address", "blank lines"],
)
def test_headers_past_the_limit_are_a_431_that_the_sender_gets_to_see(server, start, filler, count):
    with connect(server) as connection:
        connection.sendall(start + filler * count + b"\r\n\r\n")
        status, body = reply_on(connection)

        assert (status, connection.recv(1)) == (431, b"")
    assert "--header-limit" in body["error"]["message"]


def test_the_limit_is_for_each_request_and_not_for_bodies(server):
    request = post(ASKING | {"user": "x" * 10**6}, b"Cookie: %b\r\n" % (b"x" * 4000))
    with connect(server) as connection:
        for _ in range(3):
            connection.sendall(request)
            assert code_on(connection) == UNDERSTOOD


def test_a_request_before_a_refused_one_still_gets_its_reply(server):
    with connect(server) as connection:
        connection.sendall(post(ASKING) + post(ASKING, b"Cookie: %b\r\n" % (b"x" * 5000)))

        assert all_on(connection).count(b"model_not_found") == 1


def test_a_flood_of_pipelined_requests_ends_with_its_connection(server):
    with connect(server) as connection:
        connection.sendall(READY * 100)

        assert all_on(connection).count(b"200 OK") == 1 + 64


def test_a_connection_outlives_a_refusal_that_came_before_the_bodys_end(server):
    with connect(server) as connection:
        connection.sendall(post({"user": "x" * 3 * 10**6}, path="/nowhere"))
        assert code_on(connection) == (404, "no_route")
        connection.sendall(READY)

        assert reply_on(connection)[0] == 200


def test_the_lines_after_a_chunked_body_have_the_same_limit(server):
    with connect(server) as connection:
        connection.sendall(head(b"Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n"))
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(b"0\r\nTrailer: " + b"x" * 5000)

        assert code_on(connection) == (431, "headers_too_large")


def test_a_client_that_stalls_anywhere_gets_a_408_and_is_dropped(server):
    form = b"Content-Type: multipart/form-data; boundary=b\r\nContent-Length: 99\r\n\r\n--b"
    starts = [b"", b"POST /v1", head(), post(ASKING)[:-1], head(form, "/v1/audio/transcriptions")]
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(server)) for _ in range(len(starts) + 2)]
        *fresh, reused, anthropic = connections
        for connection, start in zip(fresh, starts, strict=True):
            connection.sendall(start)
        anthropic.sendall(head(path="/v1/messages"))
        reused.sendall(READY + b"GET")

        for connection in fresh:
            assert code_on(connection) == (408, "request_timeout")
            assert connection.recv(1) == b""
        assert reply_on(anthropic)[1]["type"] == "error"
        assert b"HTTP/1.1 408" in all_on(reused)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sent_at_once", "piece", "outcome"),
    [(10, 1, 408), (200, 1, 408), (200, 400, 404)],
    ids=["a trickle of headers", "a trickle of body", "a steady body"],
)
def test_only_a_steady_body_may_outlast_the_timeout(server, sent_at_once, piece, outcome):
    request = post(ASKING | {"user": "x" * 12_000})
    with connect(server) as connection:
        connection.sendall(request[:sent_at_once])
        for start in range(sent_at_once, len(request), piece):
            if select.select([connection], [], [], 0.05)[0]:
                break
            connection.sendall(request[start : start + piece])

        assert reply_on(connection)[0] == outcome


@pytest.mark.slow
def test_neither_an_idle_connection_nor_a_long_reply_times_out(server):
    with connect(server) as idle, connect(server) as streaming:
        idle.sendall(READY)
        assert reply_on(idle)[0] == 200
        body = {"model": add_endless(server), "prompt": "x", "stream": True}
        streaming.sendall(post(body, path=COMPLETIONS) + b"GET /")
        assert streaming.recv(100).startswith(b"HTTP/1.1 200")
        until = time.monotonic() + 1.5
        while time.monotonic() < until:
            assert b"request_timeout" not in (received := streaming.recv(2**16))
            assert received

        idle.sendall(READY)
        assert reply_on(idle)[0] == 200


@pytest.mark.slow
def test_the_rest_of_a_body_that_was_refused_is_not_awaited_for_ever(server):
    with connect(server) as connection:
        connection.sendall(head(b"Content-Length: 99999999999\r\n\r\n"))
        assert reply_on(connection)[0] == 413
        connection.sendall(b"more")

        assert connection.recv(1) == b""


def with_descriptors(soft, hard):
    return {"preexec_fn": partial(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))}


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    flags = ["--header-timeout=5m", "--body-timeout=5m", "--max-queue=1000"]
    folder = tmp_path_factory.mktemp("models")
    with running_server(folder, *flags, **with_descriptors(128, 256)) as server:
        yield server


def fresh_request(server, method, path, **body):
    return httpx.request(method, server.url + path, json=body or None, trust_env=False, timeout=60)


@pytest.mark.slow
@pytest.mark.parametrize(
    "start", [b"", head(), post(ASKING)[:-1], READY], ids=["silent", "head", "body", "idle"]
)
def test_more_connections_than_descriptors_take_nothing_from_honest_clients(cramped, start):
    loaded, cold = cramped.add_puppet(["Hi"]), cramped.add_puppet(["Hi"])
    fresh_request(cramped, "POST", "/backend/load", model=loaded)
    workers = cramped.workers()

    with ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(connect(cramped)).sendall(start)

        assert fresh_request(cramped, "GET", "/readyz").status_code == 200
        assert loaded in fresh_request(cramped, "GET", "/v1/models").text
        for model in (loaded, cold):
            assert fresh_request(cramped, "POST", CHAT, model=model, messages=HELLO).is_success
        assert 160 < psutil.Process(cramped.process.pid).num_fds() < 240  # it took the hard limit

    assert set(workers) < set(cramped.workers())
    assert "Too many open files" not in cramped.log
    for model in (loaded, cold):
        fresh_request(cramped, "POST", "/backend/shutdown", model=model)


@pytest.mark.slow
def test_requests_cannot_take_the_connections_that_health_checks_need(cramped):
    model = add_endless(cramped)
    fresh_request(cramped, "POST", "/backend/load", model=model)
    (worker,) = cramped.workers()
    work = {"model": model, "prompt": "x", "max_tokens": 1}

    with ExitStack() as stack:
        worker.suspend()
        try:
            connections = [stack.enter_context(connect(cramped)) for _ in range(144)]
            for connection in connections:
                connection.sendall(post(work, path=COMPLETIONS))
            for _ in range(2):  # by the second, the server has read all that came before
                assert fresh_request(cramped, "GET", "/readyz").status_code == 200
            refused = fresh_request(cramped, "POST", COMPLETIONS, **work)
            for _ in range(100):
                stack.enter_context(connect(cramped))
            assert fresh_request(cramped, "GET", "/readyz").status_code == 200
        finally:
            worker.resume()

        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert {reply_on(connection)[0] for connection in connections} == {200}
    assert fresh_request(cramped, "POST", COMPLETIONS, **work).is_success
