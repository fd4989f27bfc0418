"""A prompt's media as the batch loop sees them: tiles, each of which is encoded and then read."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# An encoder calls this every few operations. It may block, and False says to give up.
GoOn = Callable[[], bool]


class EncodedTile(NamedTuple):
    rows: NDArray[np.float32]  # one for each token
    # A token's position on each axis is its offset, plus that of its tile if the axis follows it.
    offsets: NDArray[np.int32]
    follows: NDArray[np.bool_]


@dataclass(eq=False)
class Tile:
    key: bytes  # the same for all tiles with the same embeddings
    start: int  # among the ids
    num_tokens: int
    is_causal: bool  # if not, its tokens attend to each other, and one batch must hold them all
    encode: Callable[[GoOn], EncodedTile]
    embeddings: EncodedTile | None = None  # only while its request is at it

    @property
    def end(self) -> int:
        return self.start + self.num_tokens


class Tiles:
    """Those of one request, in order. `length` is how many of its tokens have been read."""

    def __init__(self, tiles: Sequence[Tile] = ()) -> None:
        self._tiles = tiles
        self._ends = [tile.end for tile in tiles]

    def __bool__(self) -> bool:
        return bool(self._tiles)

    def unread(self, length: int) -> Sequence[Tile]:
        return self._tiles[bisect_right(self._ends, length) :]

    def at(self, length: int) -> Tile | None:
        """The one that the next token belongs to."""
        tile = self._next(length)
        return tile if tile and tile.start <= length else None

    def readable(self, length: int, num_tokens: int) -> int:
        """So many, or as near as one chunk allows: it is all text, or all of one encoded tile."""
        if (tile := self._next(length)) is None:
            return num_tokens
        if length < tile.start:
            return min(num_tokens, tile.start - length)
        if not tile.embeddings or num_tokens <= 0:
            return 0
        return min(num_tokens, tile.end - length) if tile.is_causal else tile.end - length

    def _next(self, length: int) -> Tile | None:
        index = bisect_right(self._ends, length)
        return self._tiles[index] if index < len(self._tiles) else None
