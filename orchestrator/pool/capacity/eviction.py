"""The choice of which models to unload when memory is short."""

from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.pool.policy import MemoryFootprint


@dataclass(frozen=True)
class EvictionCandidate:
    name: str
    footprint: MemoryFootprint
    last_used: float
    busy: bool = False
    pinned: bool = False
    leaving: bool = False
    paused: bool = False  # it was chosen before, and is finishing its requests


def choose_evictions(
    candidates: Iterable[EvictionCandidate], shortage: MemoryFootprint
) -> list[EvictionCandidate] | None:
    """Idle models go before busy ones, least recently used first. None if all are not enough."""
    movable = [candidate for candidate in candidates if candidate.leaving or not candidate.pinned]
    victims = []
    movable.sort(key=lambda one: (not one.leaving, one.busy, not one.paused, one.last_used))
    for candidate in movable:
        if (rest := shortage.less(candidate.footprint)) != shortage:
            victims.append(candidate)
            shortage = rest
    return None if shortage else victims
