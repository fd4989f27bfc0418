from xml.etree import ElementTree

import pytest

from bench.harness.machine import Machine
from bench.harness.replies import Reply
from bench.report.chart import svg
from bench.report.figures import compare, longest_gap, replies_per_second, tokens_per_second
from bench.report.results import Footprint, ModelResults, Outcome, Results
from bench.report.table import markdown, verdict


def reply(sent_at, ended_at):
    return Reply(sent_at, ended_at, "", [], prompt_tokens=5, completion_tokens=30)


def outcome(ours, failure=None):
    found = None if failure else compare([ours], {"peer": [100]}, lower_is_better=False)
    return Outcome("one-stream", "A & B", "tokens/s", 1.1, 0.95, False, {}, found, failure)


def test_rates_count_overlaps_once_and_pauses_not_at_all():
    replies = [reply(10, 12), reply(0, 3), reply(1, 2), reply(2, 4)]
    assert tokens_per_second(replies) == 120 / 6
    assert replies_per_second(replies) == 4 / 6


@pytest.mark.parametrize(
    ("times", "gap"), [([0, 9, 11, 14, 19, 21, 40], 5), ([9, 11], 9), ([7, 23], 16)]
)
def test_the_longest_gap_is_one_that_overlaps_the_window(times, gap):
    assert longest_gap(times, 10, 20) == gap


def test_rounds_are_paired_with_the_rival_whose_median_is_best():
    rivals = {"lucky once": [1000, 40, 40], "steady": [50, 100, 50]}
    found = compare([100, 110, 60], rivals, lower_is_better=False)
    assert (found.rival, found.ours, found.theirs) == ("steady", 100, 50)
    assert (found.lowest_ratio, found.ratio, found.highest_ratio) == (1.1, 1.2, 2)


def test_a_shorter_time_gives_a_ratio_above_one():
    found = compare([100], {"slow": [400], "quick": [200]}, lower_is_better=True)
    assert (found.rival, found.ratio) == ("quick", 2)


@pytest.mark.parametrize(
    ("ours", "said"), [(110, "met"), (109.9, "missed (above 0.95)"), (94, "missed (below 0.95)")]
)
def test_the_verdict_does_not_round_in_our_favour(ours, said):
    assert verdict(outcome(ours)) == said


def test_the_table_and_the_chart_show_figures_and_failures():
    outcomes = [outcome(150), outcome(0, failure="no\n| way")]
    model = ModelResults("tiny", 10**8, outcomes, Footprint(1.6, 80e6, 750e6, 500e6))
    results = Results(Machine("CPU", "Linux", 2, 2, 2**33, 20e9), "a peer", 1, 1, 0, [model])
    table = markdown(results)
    assert "| 150 | 100 | peer | **1.50** (1.50 to 1.50) | 1.10 | met |" in table
    assert r"| failed (no \| way) |" in table
    assert "allows 200 tokens/s. One stream reaches 75% of that, and the peer's 50%" in table
    assert "| 1.60 s | 1.5 s | missed |" in table
    assert "| +250 MB (750 against 500) | 200 MB | missed |" in table
    assert {"A & B", "1.50×", "failed"} <= set(ElementTree.fromstring(svg(results)).itertext())
