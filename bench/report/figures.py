"""The arithmetic: from replies to figures, and from figures to a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from bench.harness.replies import Reply


def busy_seconds(replies: Sequence[Reply]) -> float:
    """How long at least one request was open. The client's own pauses are left out."""
    total, reached = 0.0, float("-inf")
    for reply in sorted(replies, key=lambda reply: reply.sent_at):
        total += max(0.0, reply.ended_at - max(reply.sent_at, reached))
        reached = max(reached, reply.ended_at)
    return total


def tokens_per_second(replies: Sequence[Reply]) -> float:
    return sum(reply.completion_tokens for reply in replies) / busy_seconds(replies)


def replies_per_second(replies: Sequence[Reply]) -> float:
    return len(replies) / busy_seconds(replies)


def longest_gap(times: Sequence[float], start: float, end: float) -> float:
    """The longest silence that overlaps start..end. One that is still open counts up to `end`."""
    gaps = pairwise([*times, end] if times[-1] < end else times)
    return max(after - before for before, after in gaps if after > start and before < end)


@dataclass(frozen=True)
class Comparison:
    """Medians over the rounds. A ratio above 1 is in Podium's favour."""

    ours: float
    theirs: float
    rival: str
    ratio: float
    lowest_ratio: float
    highest_ratio: float


def compare(
    ours: Sequence[float], rivals: dict[str, list[float]], *, lower_is_better: bool
) -> Comparison:
    """Round by round against the best rival.

    The best is chosen once, by its median: the best of each round would count noise as speed.
    """
    best = min if lower_is_better else max
    rival = best(rivals, key=lambda name: median(rivals[name]))
    rounds = zip(ours, rivals[rival], strict=True)
    ratios = [their / our if lower_is_better else our / their for our, their in rounds]
    theirs = median(rivals[rival])
    return Comparison(median(ours), theirs, rival, median(ratios), min(ratios), max(ratios))
