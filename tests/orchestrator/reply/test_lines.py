import pytest

from orchestrator.reply.lines import LineFilter
from orchestrator.request import LineLimits


@pytest.mark.parametrize(
    ("raw", "shown"),
    [
        ("a\n  b\n\t\t c\n d\n  e", "a\n  b\n\t\t c\n"),
        ("a\n\n  b", "a\n"),
        ("a\n  \n  b", "a\n  \n  b"),
        ("a\n ", "a\n "),
    ],
)
def test_a_shallow_line_ends_the_reply_wherever_chunks_are_cut(raw, shown):
    for cut in range(len(raw) + 1):
        lines = LineFilter(LineLimits(min_indent=2))

        assert lines.feed(raw[:cut]) + lines.feed(raw[cut:]) + lines.finish() == shown
        assert lines.is_over == (shown != raw)


def test_a_late_reply_still_finishes_its_line():
    now = 100.0
    lines = LineFilter(LineLimits(max_seconds=1), lambda: now)
    early = lines.feed("a\nb")
    now += 2

    assert early + lines.feed("c") + lines.feed("d\ne") + lines.finish() == "a\nbcd\n"
