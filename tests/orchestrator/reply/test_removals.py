import pytest

from orchestrator.reply.edits import Edits
from orchestrator.reply.removals import RemovedText, find_removals


@pytest.mark.parametrize(
    ("edits", "text", "removed"),
    [
        (Edits(cutstrings=("(", "x*")), "axxbx", ("cutstrings", 1, ("xx", "x"))),
        (Edits(extract_regex=("(", r"\d+")), "is 42.", ("extract_regex", 1, ("is ", "."))),
        (Edits(trimspace=("ab",)), "ab ab\n", ("trimspace", 0, ("ab ", "\n"))),
        (Edits(trimsuffix=("ab",)), "ab", ("trimsuffix", 0, ("ab",))),
    ],
)
def test_each_rule_tells_what_it_took(edits, text, removed):
    assert list(find_removals(edits, text)) == [RemovedText(*removed)]
