import asyncio

import pytest

from orchestrator.pool.capacity.eviction import EvictionCandidate, choose_evictions
from orchestrator.pool.lifecycle.backoff import Backoff
from orchestrator.pool.lifecycle.quarantine import CrashQuarantine
from orchestrator.pool.policy import MemoryFootprint

CANDIDATES = [
    EvictionCandidate("pinned", MemoryFootprint(100, 100, 1), last_used=0, pinned=True),
    EvictionCandidate("busy", MemoryFootprint(10, 0, 1), last_used=1, busy=True),
    EvictionCandidate("new", MemoryFootprint(10, 50, 1), last_used=3),
    EvictionCandidate("old", MemoryFootprint(10, 0, 1), last_used=2),
]


@pytest.mark.parametrize(
    ("shortage", "victims"),
    [
        (MemoryFootprint(), []),
        (MemoryFootprint(models=1), ["old"]),
        (MemoryFootprint(ram_bytes=11), ["old", "new"]),
        (MemoryFootprint(ram_bytes=30), ["old", "new", "busy"]),
        (MemoryFootprint(gpu_bytes=1), ["new"]),
        (MemoryFootprint(ram_bytes=31), None),
    ],
)
def test_idle_models_go_first_and_only_those_that_help(shortage, victims):
    chosen = choose_evictions(CANDIDATES, shortage)

    assert (chosen and [candidate.name for candidate in chosen]) == victims


def test_the_pause_doubles_up_to_five_minutes_and_one_answer_ends_it():
    backoff, pauses = Backoff(), []
    for _ in range(11):
        backoff.note_crash("died", now=0)
        pauses.append(backoff.seconds_left(now=0))
    backoff.note_success()

    assert pauses == [0, 0, 0, 0, 10, 20, 40, 80, 160, 300, 300]
    assert backoff.seconds_left(now=0) == 0


def test_a_suspect_runs_alone_and_in_its_order():
    quarantine, running, company = CrashQuarantine(), set(), []

    async def request(name):
        async with quarantine.take(alone=name.isupper()):
            running.add(name)
            for _ in range(10):
                await asyncio.sleep(0)
            company.append("".join(sorted(running)))
            running.remove(name)

    async def all_requests():
        await asyncio.gather(*map(request, "abCDef"))

    asyncio.run(all_requests())

    assert company == ["ab", "b", "C", "D", "ef", "f"]
