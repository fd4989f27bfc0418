"""Picks the earlier prompt that a new one nearly matches, and finds where the two part."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.service.text.cache_account.history import PastPrompt

# What follows a difference is compared by samples of the earlier prompt.
NUM_SAMPLES, SAMPLE_CHARS = 8, 24
# Text that matches after a difference counts for less, so that a true continuation wins.
WEIGHT_AFTER_DIFFERENCE = 0.9


class NearMatch(NamedTuple):
    earlier: PastPrompt
    offset: int | None  # of the first character that differs; None if one continues the other


def nearest(text: str, recent: Sequence[PastPrompt]) -> NearMatch | None:
    """`recent` has the latest first, which wins a tie."""
    best, most = None, 0.0
    for earlier in recent:
        if len(earlier.text) <= most:
            continue
        common = common_length(earlier.text, text)
        if common >= min(earlier.stem_chars, len(text)):
            score, offset = float(common), None
        else:
            later = _shared_after(earlier.text, text, common)
            is_near = 2 * (common + later) >= len(earlier.text) or 2 * later >= len(text)
            score, offset = is_near * (common + WEIGHT_AFTER_DIFFERENCE * later), common
        if score > most:
            best, most = NearMatch(earlier, offset), score
    return best


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    """Slices are compared in C, and each item about twice."""
    shorter, start, step = min(len(first), len(second)), 0, 64
    while start < shorter and first[start : start + step] == second[start : start + step]:
        start, step = start + step, 2 * step
    ends = range(start + 1, min(start + step, shorter) + 1)
    differs = bisect_left(ends, True, key=lambda end: first[start:end] != second[start:end])
    return min(start + differs, shorter)


def _shared_after(earlier: str, text: str, offset: int) -> float:
    """About how many of the earlier prompt's characters past `offset` are in the new one too."""
    rest = len(earlier) - offset
    if rest < 2 * SAMPLE_CHARS:
        return 0
    step = (rest - SAMPLE_CHARS) / NUM_SAMPLES
    starts = (offset + int((number + 0.5) * step) for number in range(NUM_SAMPLES))
    num_found = sum(text.find(earlier[at : at + SAMPLE_CHARS], offset) >= 0 for at in starts)
    return min(rest * num_found / NUM_SAMPLES, len(text) - offset)
