import numpy as np
import pytest

from backends.text.infill_sampler import keep_confident

PIECES = [b"</s>", b"return", b"ret", b"a", b"b", b"c", b"d", b"e"]


@pytest.mark.parametrize(
    ("chances", "kept"),
    [
        ([0.1, 0.15, 0.1, 0.35, 0.1, 0.1, 0.1], [b"return", b"a"]),
        ([0.3, 0.05, 0.05, 0.3, 0.1, 0.1, 0.1], [b"</s>", b"a"]),
        ([0.1, 0.09, 0.09, 0.18, 0.18, 0.18, 0.18], [b"</s>"]),
        ([0, 1, 0, 1, 1, 1, 1, 1], [b"return", *PIECES[3:]]),
    ],
    ids=["one guess in two tokens", "a likely end", "nothing likely", "no end allowed"],
)
def test_only_likely_guesses_are_left(chances, kept):
    with np.errstate(divide="ignore"):
        logits = np.log(np.array(chances, np.float32))

    keep_confident(logits, PIECES, [0])

    assert [PIECES[token] for token in np.flatnonzero(np.isfinite(logits))] == kept
