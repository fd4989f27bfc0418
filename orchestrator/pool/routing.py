"""Which replica gets a request: the one that has seen most of its start, unless it is much busier.

A replica is chosen before there is a prompt, so this goes by the request's text and not by tokens.
"""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Protocol, TypeVar

from orchestrator.conversation import Conversation
from orchestrator.request import Edit, Prompt

BLOCK_CHARS = 128
CHARS_PER_TOKEN = 4
# A replica is much busier with this many requests more than twice the idlest one's. A start that
# many share is worth copying to another replica, but a conversation would only move there.
SLACK_FOR_A_START, SLACK_FOR_A_CONVERSATION = 2, 6

BlockHashes = Sequence[
    tuple[int, int]
]  # for each block, a hash of all up to its end, and its length


def block_hashes(prompt: Prompt) -> BlockHashes:
    trail, digest = [], 0
    for text in _texts(prompt):
        for start in range(0, len(text), BLOCK_CHARS):
            block = text[start : start + BLOCK_CHARS]
            trail.append((digest := hash((digest, block)), len(block)))
    return trail


def _texts(prompt: Prompt) -> Iterator[str]:
    """In the order in which templates write them."""
    if isinstance(prompt, Conversation):
        yield "".join(map(repr, prompt.tools))
        for message in prompt.messages:
            yield message.content + "".join(call.arguments for call in message.tool_calls)
    elif isinstance(prompt, Edit):
        yield from (prompt.instruction, prompt.input)
    else:
        yield prompt if isinstance(prompt, str) else " ".join(map(str, prompt))


class PrefixIndex:
    """What a replica's cache probably holds. Like the cache, it forgets the least recent first."""

    def __init__(self) -> None:
        self._lengths: OrderedDict[int, int] = OrderedDict()
        self._endings: set[int] = set()  # the blocks with which a request has ended
        self._num_chars = 0
        self._capacity = 2**20  # until the worker has said

    def fit_to(self, cache_tokens: int) -> None:
        self._capacity = cache_tokens * CHARS_PER_TOKEN

    def num_shared(self, trail: BlockHashes) -> int:
        return next((n for n, (key, _) in enumerate(trail) if key not in self._lengths), len(trail))

    def is_continued_by(self, trail: BlockHashes) -> bool:
        shared = self.num_shared(trail)
        return 0 < shared < len(trail) and trail[shared - 1][0] in self._endings

    def note(self, trail: BlockHashes) -> None:
        for digest, length in reversed(trail):  # so that a prompt is forgotten from its end
            self._num_chars += length - self._lengths.pop(digest, 0)
            self._lengths[digest] = length
        self._endings.update(digest for digest, _ in trail[-1:])
        while self._num_chars > self._capacity:
            digest, length = self._lengths.popitem(last=False)
            self._num_chars -= length
            self._endings.discard(digest)


class RoutingTarget(Protocol):
    leases: int
    last_used: float
    prefixes: PrefixIndex


R = TypeVar("R", bound=RoutingTarget)


def choose_replica(replicas: Sequence[R], trail: BlockHashes) -> R:
    fewest = min(replica.leases for replica in replicas)

    def has_time(replica: R) -> bool:
        goes_on = replica.prefixes.is_continued_by(trail)
        slack = SLACK_FOR_A_CONVERSATION if goes_on else SLACK_FOR_A_START
        return replica.leases <= 2 * fewest + slack

    return min(
        filter(has_time, replicas),
        key=lambda replica: (
            -replica.prefixes.num_shared(trail),
            replica.leases,
            replica.last_used,
        ),
    )
