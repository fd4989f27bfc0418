import json
import random

import pytest
from pydantic_core import from_json

from orchestrator.api.http.half_characters import mend_json


def test_only_the_halves_change_whatever_stands_beside_them():
    rng = random.Random(0)
    pieces = ["\ud83d", "\ude00", "😀", "\\", "\\ud83d", "u", "é", '"', "\ud7ff", "\ue000"]
    for _ in range(2000):
        text = "".join(rng.choices(pieces, k=6))
        expected = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

        assert from_json(mend_json(json.dumps(text).encode())) == expected


@pytest.mark.parametrize(
    "half",
    [rb"\uD83D", b"\xed\xa0\xbd", b"\xed\xb8\x80", b"\xf0\x9f", b"\xf0\x9f\x98", b"\xe2\x82"],
)
def test_each_spelling_of_a_half_is_one_replacement(half):
    assert from_json(mend_json('"€😀'.encode() + half + 'é한"'.encode())) == "€😀\ufffdé한"


@pytest.mark.parametrize("text", ['"café"'.encode("latin-1"), b'"\xff\\\\"'])
def test_another_encoding_is_left_to_be_refused(text):
    assert mend_json(text) == text
