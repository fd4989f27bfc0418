"""Prefix-aware routing: the replica with the longest cached prefix, unless it is much busier.

A replica is chosen before there is a prompt, so this goes by the request's text and not by tokens.
"""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Protocol, TypeVar

from orchestrator.conversation import Conversation, Media
from orchestrator.request import Edit, Infill, Prompt

BLOCK_CHARS = 128
CHARS_PER_TOKEN = 4
MEDIA_CHARS = 1024  # a picture counts as 256 tokens, which is what many models make of one
MEDIA_SAMPLES = 4096
# A replica is much busier with this many requests more than twice the idlest one's. A prefix that
# many share is worth copying to another replica, but a conversation would only move there.
PREFIX_SLACK, CONVERSATION_SLACK = 2, 6

# For each block of text: a hash of the prefix that ends with it, and its length.
BlockHashes = Sequence[tuple[int, int]]


def block_hashes(prompt: Prompt) -> BlockHashes:
    hashes, digest = [], 0
    for text in _texts(prompt):
        for start in range(0, len(text), BLOCK_CHARS):
            block = text[start : start + BLOCK_CHARS]
            hashes.append((digest := hash((digest, block)), len(block)))
    return hashes


def _texts(prompt: Prompt) -> Iterator[str]:
    """In the order in which templates write them."""
    if isinstance(prompt, Conversation):
        yield "".join(map(repr, prompt.without_deferred_tools().tools))
        for message in prompt.messages:
            texts = (part if isinstance(part, str) else _stand_in(part) for part in message.parts())
            yield "".join(texts) + "".join(call.arguments for call in message.tool_calls)
    elif isinstance(prompt, Edit):
        yield from (prompt.instruction, prompt.input)
    elif isinstance(prompt, Infill):
        yield from (file.text for file in prompt.other_files or ())
        yield prompt.prefix
    else:
        yield prompt if isinstance(prompt, str) else " ".join(map(str, prompt))


def _stand_in(media: Media) -> str:
    """A sample of its characters tells a picture well enough from others, and takes no time."""
    source = media.source
    sample = source[:: len(source) // MEDIA_SAMPLES + 1]
    return str(hash((len(source), sample, media.low_detail))).ljust(MEDIA_CHARS)


class PrefixIndex:
    """An estimate of the prefixes in a replica's cache. Like the cache, it evicts by LRU."""

    def __init__(self) -> None:
        self._lengths: OrderedDict[int, int] = OrderedDict()
        self._endings: set[int] = set()  # the blocks with which a request has ended
        self._num_chars = 0
        self._capacity = 2**20  # until the worker reports its cache size

    def fit_to(self, cache_tokens: int) -> None:
        self._capacity = cache_tokens * CHARS_PER_TOKEN

    def num_shared(self, hashes: BlockHashes) -> int:
        return next(
            (n for n, (key, _) in enumerate(hashes) if key not in self._lengths), len(hashes)
        )

    def is_continued_by(self, hashes: BlockHashes) -> bool:
        shared = self.num_shared(hashes)
        return 0 < shared < len(hashes) and hashes[shared - 1][0] in self._endings

    def note(self, hashes: BlockHashes) -> None:
        for digest, length in reversed(hashes):  # so that a prompt is forgotten from its end
            self._num_chars += length - self._lengths.pop(digest, 0)
            self._lengths[digest] = length
        self._endings.update(digest for digest, _ in hashes[-1:])
        while self._num_chars > self._capacity:
            digest, length = self._lengths.popitem(last=False)
            self._num_chars -= length
            self._endings.discard(digest)


class RoutingTarget(Protocol):
    leases: int
    last_used: float
    prefixes: PrefixIndex


R = TypeVar("R", bound=RoutingTarget)


def route_by_prefix(replicas: Sequence[R], hashes: BlockHashes) -> R:
    fewest = min(replica.leases for replica in replicas)

    def has_capacity(replica: R) -> bool:
        is_continuation = replica.prefixes.is_continued_by(hashes)
        slack = CONVERSATION_SLACK if is_continuation else PREFIX_SLACK
        return replica.leases <= 2 * fewest + slack

    return min(
        filter(has_capacity, replicas),
        key=lambda replica: (
            -replica.prefixes.num_shared(hashes),
            replica.leases,
            replica.last_used,
        ),
    )
