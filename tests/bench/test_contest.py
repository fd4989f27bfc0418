import asyncio
from functools import partial

from bench.errors import BenchError
from bench.harness.client import Client
from bench.harness.contest import Contest
from bench.harness.servers import already_running
from bench.workloads.definitions import Workload


def run(measure):
    ours, *peers = [partial(already_running, Client(0, name)) for name in "abc"]
    contest = Contest(ours, dict(zip("bc", peers, strict=True)), rounds=3, scale=1, seed=1)
    return asyncio.run(contest.run(Workload("w", "W", "tokens/s", measure, 1)))


def test_servers_take_rotating_turns_on_the_same_new_texts():
    turns = []

    async def measure(server, work):
        turns.append((server.client.model, work.texts.passage(30)))
        return {"a": 6, "b": 2, "c": 3}[server.client.model]

    assert run(measure).comparison.ratio == 2
    names, texts = zip(*turns, strict=True)
    assert "".join(names) == "abc" + "abc" + "bca" + "cab"  # the warm-up comes first
    assert texts[0::3] == texts[1::3] == texts[2::3]
    assert len(set(texts)) == 4


def test_a_refusal_is_an_outcome_that_names_the_server():
    async def measure(server, work):
        if server.client.model == "c":
            raise BenchError("HTTP 400")
        return 1

    outcome = run(measure)
    assert (outcome.comparison, outcome.failure) == (None, "c: HTTP 400")
