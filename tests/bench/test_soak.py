"""The soak's verdicts can fail, and a small soak passes."""

import asyncio
import subprocess
import sys

import httpx
import pytest

from bench.errors import BenchError
from bench.harness.client import Client
from bench.soak.answers import Answer, Step, Tally, Task, record, tie_between
from bench.soak.crowd import is_refused
from bench.soak.endurance import Holdings, growth
from bench.soak.findings import markdown
from tests.support.programs import ROOT
from tests.support.server import HELLO, running_server
from tests.support.streams import add_endless, streaming


def answer(*steps, text=None):
    """Each step's first token is the one that was taken."""
    taken = [Step(next(iter(logprobs)), logprobs) for logprobs in steps]
    return Answer(text or b"".join(step.token for step in taken).decode(), taken)


FIRST = {b"a": -0.1}
EXPECTED = answer(FIRST, {b"b": -1.0, b"c": -1.02, b"d": -3.0})


def test_a_reply_is_exact_or_parts_at_a_tie():
    assert tie_between(EXPECTED, answer(FIRST, {b"b": -1.01})) is None
    tipped = answer(FIRST, {b"c": -1.0, b"b": -1.01})
    assert tie_between(EXPECTED, tipped) == pytest.approx(0.02)


@pytest.mark.parametrize(
    ("altered", "fault"),
    [
        (answer(FIRST, {b"d": -1.0, b"b": -1.01}), "2.000 nats apart"),
        (answer(FIRST, {b"c": -1.0, b"b": -4.0}), "3.000 nats apart"),
        (answer(FIRST, {b"z": -1.0, b"b": -1.0}), "inf nats apart"),
        (answer(FIRST), "1 tokens came, of 2"),
        (answer(FIRST, {b"b": -1.0}, text="aab"), "with the same tokens"),
    ],
)
def test_anything_else_is_an_alteration(altered, fault):
    with pytest.raises(BenchError, match=fault):
        tie_between(EXPECTED, altered)


@pytest.mark.parametrize(
    "body", [b"", b'data: {"choices": []}\n\n', b'data: {"error": {"message": "died"}}\n\n']
)
def test_a_stream_that_breaks_off_is_lost(body):
    tally, head = Tally(), b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"

    tally.judge(Task({}, EXPECTED), [(0, head + body)])

    assert (tally.exact, len(tally.faults)) == (0, 1)


@pytest.mark.parametrize(
    ("after", "result"),
    [(Holdings(129, 19), "met"), (Holdings(130, 20), "missed"), (Holdings(100, 21), "missed")],
)
def test_growth_or_one_more_descriptor_is_a_miss(after, result):
    assert f"| {result} |" in markdown([growth("Worker", Holdings(100, 20), after)])


@pytest.mark.slow
def test_only_a_full_queue_is_a_clean_refusal(tmp_path):
    with running_server(tmp_path, "--max-queue", "1") as server:
        model = add_endless(server)

        def refused(model):
            client = Client(httpx.URL(server.url).port, model)
            return is_refused(asyncio.run(record(client, {"messages": HELLO, "stream": True})))

        with streaming(server, model) as first:
            assert (refused(model), refused("absent")) == (True, False)
            assert first.finish_reasons == []


@pytest.mark.slow
def test_a_small_soak_passes():
    sizes = ["--streams=6", "--kills=1", "--requests=40", "--seed=1"]

    done = subprocess.run(
        [sys.executable, "-m", "bench.soak", *sizes], cwd=ROOT, capture_output=True, text=True
    )

    assert (done.returncode, done.stdout.count("| met |")) == (0, 5), done.stdout + done.stderr
