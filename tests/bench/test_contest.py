import asyncio
from functools import partial

from bench.errors import BenchError
from bench.harness.client import Client
from bench.harness.contest import Contest
from bench.harness.machine import Machine
from bench.harness.servers import already_running
from bench.report.limits import Demand, ModelSize, share_of_limit
from bench.workloads.definitions import Workload


def run(measure, **options):
    ours, *peers = [partial(already_running, Client(0, name)) for name in "abc"]
    contest = Contest(ours, dict(zip("bc", peers, strict=True)), 3, scale=1, seed=1, **options)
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


def test_the_run_without_kernels_is_compared_with_the_best_peer_and_is_no_rival():
    async def measure(server, work):
        return {"a": 6, "b": 2, "c": 3, "off": 12}[server.client.model]

    outcome = run(measure, kernels_off=partial(already_running, Client(0, "off")))

    assert (outcome.comparison.ratio, outcome.kernels_off.ratio) == (2, 4)


def test_a_refusal_is_an_outcome_that_names_the_server():
    async def measure(server, work):
        if server.client.model == "c":
            raise BenchError("HTTP 400")
        return 1

    outcome = run(measure)
    assert (outcome.comparison, outcome.failure) == (None, "c: HTTP 400")


def test_a_rate_is_a_share_of_the_nearer_limit():
    machine = Machine("", "", 2, 2, 0, read_bytes_per_second=1000, multiply_adds_per_second=8000)
    size = ModelSize(file_bytes=100, layer_weights=200, cache_bytes_per_token=2)

    assert share_of_limit(4, Demand(1, 1), size, machine) == "40% of bandwidth"
    assert share_of_limit(4, Demand(1, 1, cached_tokens=50), size, machine) == "80% of bandwidth"
    assert share_of_limit(4, Demand(1 / 8, 2), size, machine) == "20% of peak"
