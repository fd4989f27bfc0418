"""The ids that stand for media in a prompt, so that every cache compares them as it does text.

A tile is what an encoder turns into embeddings at once: a picture, a part of one, or a stretch of
sound. It has an id for each of its cells. Their low bits come from a hash of its content, and
their high bits say all that a cache must know about it.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

STAND_IN = 1 << 31
CONTINUES = 1 << 30  # the next id belongs to the same tile
# Under M-RoPE a tile has fewer positions than cells, and its last ids take none.
NO_POSITION = 1 << 29
HASH_BITS = NO_POSITION - 1


def make_stand_ins(key: bytes, num_tokens: int, num_positions: int) -> list[int]:
    ids = np.frombuffer(hashlib.shake_128(key).digest(4 * num_tokens), "<u4") & HASH_BITS | STAND_IN
    ids[:-1] |= CONTINUES
    ids[num_positions:] |= NO_POSITION
    stand_ins: list[int] = ids.tolist()
    return stand_ins


def is_stand_in(token: int) -> bool:
    return token >= STAND_IN


def whole_tiles(tokens: Sequence[int], length: int) -> int:
    """`length`, less the tile that it would cut. A cache reuses a tile whole or not at all."""
    while length > 0 and tokens[length - 1] & CONTINUES:
        length -= 1
    return length


def end_of_last_tile(tokens: Sequence[int]) -> int:
    """0 if there is none."""
    if max(tokens, default=0) < STAND_IN:
        return 0
    return next(end for end in range(len(tokens), 0, -1) if is_stand_in(tokens[end - 1]))


def without_position(tokens: Sequence[int], offset: int = 0) -> list[int]:
    """The indices, plus `offset`, of those that take no position."""
    if max(tokens, default=0) < STAND_IN:
        return []
    return [index for index, token in enumerate(tokens, offset) if token & NO_POSITION]
