import pytest

from bench.sharing import Figures, many_choices, row
from bench.workloads.definitions import Round
from bench.workloads.texts import Texts


@pytest.mark.parametrize(
    ("alone", "behind", "throughput", "verdict"),
    [
        (0.01, 0.9, 96, "met"),
        (0.5, 2.4, 96, "met"),
        (0.2, 1.1, 96, "missed"),
        (0.2, 0.3, 94, "missed"),
    ],
)
def test_both_targets_must_be_met(alone, behind, throughput, verdict):
    assert row("", "", [Figures(alone, behind, throughput, 100)]).endswith(f"% | {verdict} |")


def test_a_server_that_takes_few_choices_gets_as_many_in_all():
    assert [body["n"] for body in many_choices(Round(Texts(""), 1), 8)] == [8] * 16
