from contextlib import ExitStack

import pytest

from orchestrator.errors import QueueFull
from orchestrator.pool.capacity.queue_limit import MOST_REPLIES, RequestQueue


@pytest.fixture
def fill():
    """Sends requests to a queue of 256 until one is refused, and says how many it took."""
    queue = RequestQueue()

    def num_taken(key, num_choices=1):
        for count in range(1000):
            try:
                held.enter_context(queue.place("m", key, num_choices, 256))
            except QueueFull:
                return count
        pytest.fail("none was refused")

    with ExitStack() as held:
        yield num_taken
    assert (dict(queue.requests), dict(queue.replies)) == ({}, {})


def test_a_key_that_fills_the_queue_leaves_each_other_key_its_share(fill):
    assert [fill(key) for key in "abca"] == [256, 128, 85, 0]


def test_many_choices_take_one_place_and_never_shut_out_a_single_reply(fill):
    assert fill("", 128) == MOST_REPLIES // 128
    assert fill("") == 256 - MOST_REPLIES // 128
    assert fill("another", 128) == MOST_REPLIES // 128 // 2
