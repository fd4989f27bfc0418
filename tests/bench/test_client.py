import asyncio
import json
import re

import pytest

from bench.errors import BenchError
from bench.harness.client import LOOPBACK, Client
from bench.harness.replies import read_reply

USAGE = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}


def delta(text):
    return {"choices": [{"delta": {"content": text}}], "usage": None}


def stream(*messages):
    lines = [f"data: {json.dumps(message, ensure_ascii=False)}" for message in messages]
    events = [f"{line}\n\n".encode() for line in [": keep-alive", *lines, "data: [DONE]"]]
    head = (
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    )
    return head + b"".join(b"%x\r\n%s\r\n" % (len(event), event) for event in [*events, b""])


def whole(status, message):
    body = json.dumps(message).encode()
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)


def test_a_stream_reads_the_same_wherever_it_is_cut():
    raw = stream(delta(""), delta("café"), delta(" data: x"), USAGE)
    first_text_ends = raw.index(b"\n", raw.index(b"caf"))
    for cut in range(1, len(raw)):
        reply = read_reply(0, [(1, raw[:cut]), (2, raw[cut:])])
        assert (reply.text, reply.prompt_tokens, reply.completion_tokens) == ("café data: x", 7, 3)
        assert reply.text_times[0] == (1 if cut > first_text_ends else 2)


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (whole(400, {"error": {"message": "not supported"}}), "HTTP 400: not supported"),
        (stream(delta("a"), {"error": {"message": "worker died"}}), "broke off: worker died"),
        (stream(delta("a")), "without a count"),
        (whole(200, USAGE)[:-5], "not JSON"),
        (b"hello\r\n", "not HTTP"),
    ],
)
def test_a_bad_reply_is_never_a_figure(raw, cause):
    with pytest.raises(BenchError, match=cause):
        read_reply(0, [(1, raw)])


def test_requests_sent_at_once_are_open_together():
    async def scenario():
        all_arrived = asyncio.Barrier(3)

        async def echo(reader, writer):
            length = re.search(rb"Content-Length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1]
            body = json.loads(await reader.readexactly(int(length)))
            await all_arrived.wait()
            message = {"content": body["model"] + body["user"]}
            writer.write(whole(200, USAGE | {"choices": [{"message": message}]}))
            writer.close()

        async with await asyncio.start_server(echo, LOOPBACK, 0) as server:
            client = Client(server.sockets[0].getsockname()[1], "m")
            return await client.chat_at_once([{"user": user} for user in "abc"])

    assert [reply.text for reply in asyncio.run(scenario())] == ["ma", "mb", "mc"]


def test_ollamas_json_lines_are_read_too():
    frames = [{"message": {"content": text}} for text in ("a: ", "b", "")]
    frames[-1] |= {"prompt_eval_count": 7, "eval_count": 3}
    body = "".join(f"{json.dumps(frame)}\n" for frame in frames).encode()

    reply = read_reply(
        0, [(1, b"HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\n\r\n" + body)]
    )

    assert (reply.text, reply.prompt_tokens, reply.completion_tokens) == ("a: b", 7, 3)
