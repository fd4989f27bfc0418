"""Picks the earlier prompt that a new one nearly matches, and finds where the two part."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.service.text.cache_account.history import PastPrompt

# What follows a difference is compared by samples of the earlier prompt.
NUM_SAMPLES, SAMPLE_CHARS = 8, 24
# Text that matches after a difference counts for less, so that a true continuation wins.
WEIGHT_AFTER_DIFFERENCE = 0.9


class Match(NamedTuple):
    earlier: PastPrompt
    num_common: int  # characters
    differs: bool = False  # the two nearly match, and neither continues the other
    share_after: float = 0  # of what follows the difference, about how much is the same


def best_match(text: str, recent: Sequence[PastPrompt]) -> Match | None:
    """`recent` has the latest first, which wins a tie."""
    best, most = None, 0.0
    for earlier in recent:
        if len(earlier.text) > most:
            match = _compare(earlier, text)
            num_after = min(len(earlier.text), len(text)) - match.num_common
            score = match.num_common + WEIGHT_AFTER_DIFFERENCE * match.share_after * num_after
            if score > most:
                best, most = match, score
                if match.num_common >= max(earlier.stem_chars, len(text) / 2):
                    break  # the usual case: the next turn of a conversation
    return best


def _compare(earlier: PastPrompt, text: str) -> Match:
    common = common_length(earlier.text, text)
    if common >= min(earlier.stem_chars, len(text)):
        return Match(earlier, common)
    shorter = min(len(earlier.text), len(text))
    share = _share_found(earlier.text[common:shorter], text, common)
    is_near = 2 * (common + share * (shorter - common)) >= (shorter if share else len(text))
    return (
        Match(earlier, common, differs=True, share_after=share)
        if is_near
        else Match(earlier, common)
    )


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    """Slices are compared in C, and each item about twice."""
    shorter, start, step = min(len(first), len(second)), 0, 64
    while start < shorter and first[start : start + step] == second[start : start + step]:
        start, step = start + step, 2 * step
    ends = range(start + 1, min(start + step, shorter) + 1)
    differs = bisect_left(ends, True, key=lambda end: first[start:end] != second[start:end])
    return min(start + differs, shorter)


def _share_found(rest: str, text: str, start: int) -> float:
    if len(rest) < 2 * SAMPLE_CHARS:
        return 0
    step = (len(rest) - SAMPLE_CHARS) / NUM_SAMPLES
    starts = (int((number + 0.5) * step) for number in range(NUM_SAMPLES))
    return sum(text.find(rest[at : at + SAMPLE_CHARS], start) >= 0 for at in starts) / NUM_SAMPLES
