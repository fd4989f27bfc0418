from dataclasses import dataclass, field

import pytest

from orchestrator.conversation import Conversation, Message
from orchestrator.pool.routing import PrefixIndex, block_hashes, route_by_prefix


@dataclass
class Replica:
    leases: int = 0
    last_used: float = 0
    prefixes: PrefixIndex = field(default_factory=PrefixIndex)


def chat(*texts):
    return block_hashes(Conversation(tuple(Message("user", text) for text in texts)))


@pytest.mark.parametrize(
    ("own", "other", "stays"), [(6, 0, True), (7, 0, False), (14, 4, True), (15, 4, False)]
)
def test_a_conversation_stays_unless_its_replica_is_much_busier(own, other, stays):
    holder, stranger = Replica(own), Replica(other)
    holder.prefixes.note(chat("system", "first"))
    stranger.prefixes.note(chat("system", "another"))

    chosen = route_by_prefix([stranger, holder], chat("system", "first", "reply", "second"))

    assert (chosen is holder) == stays


@pytest.mark.parametrize("texts", [("system", "another"), ("system", "first")])
@pytest.mark.parametrize(("leases", "stays"), [(2, True), (3, False)])
def test_a_start_that_many_share_spreads_sooner(texts, leases, stays):
    holder = Replica(leases)
    holder.prefixes.note(chat("system", "first"))

    assert (route_by_prefix([Replica(), holder], chat(*texts)) is holder) == stays


def test_a_new_request_goes_to_the_least_busy_and_then_the_longest_idle():
    replicas = [Replica(1, last_used=0), Replica(0, last_used=2), Replica(0, last_used=1)]

    assert route_by_prefix(replicas, chat("new")) is replicas[2]


def test_only_a_start_counts_and_the_oldest_prompt_is_forgotten_from_its_end():
    prefixes = PrefixIndex()
    prefixes.fit_to(128)  # four blocks
    old, new = block_hashes("a" * 384), block_hashes("b" * 256)

    prefixes.note(old)
    prefixes.note(new)

    assert [prefixes.num_shared(one) for one in (old, new, block_hashes("c" + "b" * 255))] == [
        2,
        2,
        0,
    ]
