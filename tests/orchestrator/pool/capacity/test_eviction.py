import pytest

from orchestrator.pool.capacity.eviction import EvictionCandidate, choose_evictions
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
