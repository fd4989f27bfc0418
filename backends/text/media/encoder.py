"""Gives running requests the embeddings of their tiles, within their share of the time."""

import time
from collections.abc import Iterable, Mapping

from backends.skeleton.errors import WorkerError
from backends.skeleton.shares import Balances, shares_of
from backends.text.generation import Generation
from backends.text.media.encoding import Encoding
from backends.text.media.recent import Recent
from backends.text.media.tiles import EncodedTile, Tile

# A shorter slice would not repay the change of threads, and a longer one keeps newcomers waiting.
SHORTEST_SLICE_SECONDS, LONGEST_SLICE_SECONDS = 0.02, 0.1
MOST_CREDIT_SECONDS = 5  # either way


class TileEncoder:
    """It encodes one tile at a time, for all who want it, and keeps the latest for a while."""

    def __init__(self, kept_bytes: int) -> None:
        self.num_encoded = 0
        self._kept: Recent[EncodedTile] = Recent(kept_bytes)
        self._encoding: Encoding | None = None
        self._served: dict[Generation, Tile] = {}
        self._balances = Balances()  # in tokens, among those who wait for a tile
        self._credit_seconds = 0.0  # what those are owed together, against all the others

    def has_work(self) -> bool:
        return bool(self._encoding or self._served)

    def step(
        self, running: Mapping[Generation, int], waiting: Iterable[Generation], spent_seconds: float
    ) -> list[Generation]:
        """Follows a step of the text model that took so long. Returns those that have failed.

        `running` says how many tokens of each have been read.
        """
        wanted = self._serve(running)
        if self._encoding and not _is_needed(self._encoding.tile, running, waiting):
            self._encoding.is_dropped = True
        if not (self._encoding or wanted):
            return []
        encoding = self._encoding = self._encoding or Encoding(self._choose(wanted))
        shares = shares_of(generation.owner for generation in running if not generation.over)
        others = sum(shares[owner] for owner in shares.keys() - {one.owner for one in wanted})
        if wanted and others and spent_seconds:
            self._advance_in_share(encoding, earned=spent_seconds * (1 - others) / others)
        else:
            self._credit_seconds = 0
            encoding.advance(SHORTEST_SLICE_SECONDS if spent_seconds else LONGEST_SLICE_SECONDS)
        return self._finish(encoding, wanted) if encoding.result.done() else []

    def _serve(self, running: Mapping[Generation, int]) -> dict[Generation, Tile]:
        """Returns the tiles that must be encoded first."""
        current = {
            generation: tile
            for generation, length in running.items()
            if not generation.over and (tile := generation.tiles.at(length))
        }
        for generation, tile in self._served.items():
            if current.get(generation) is not tile:
                tile.embeddings = None
        self._served = current
        for tile in current.values():
            tile.embeddings = tile.embeddings or self._kept.get(tile.key)
        return {generation: tile for generation, tile in current.items() if not tile.embeddings}

    def _choose(self, wanted: Mapping[Generation, Tile]) -> Tile:
        shares = shares_of(generation.owner for generation in wanted)

        def time_to_earn(one: Generation) -> float:
            return self._balances.time_to_earn(one.owner, shares[one.owner], wanted[one].num_tokens)

        first = min(wanted, key=time_to_earn)
        self._balances.settle(shares, {first.owner: wanted[first].num_tokens})
        return wanted[first]

    def _advance_in_share(self, encoding: Encoding, earned: float) -> None:
        self._credit_seconds = min(self._credit_seconds + earned, MOST_CREDIT_SECONDS)
        if self._credit_seconds > 0:
            started = time.monotonic()
            encoding.advance(max(self._credit_seconds, SHORTEST_SLICE_SECONDS))
            self._credit_seconds -= min(time.monotonic() - started, MOST_CREDIT_SECONDS)

    def _finish(self, encoding: Encoding, wanted: Mapping[Generation, Tile]) -> list[Generation]:
        self._encoding, key = None, encoding.tile.key
        if encoding.is_dropped:
            return []
        takers = [generation for generation, tile in wanted.items() if tile.key == key]
        try:
            embeddings = encoding.result.result()
        except WorkerError as error:
            for generation in takers:
                generation.outcome = error
            return takers
        self.num_encoded += 1
        self._kept.put(key, embeddings, embeddings.rows.nbytes)
        for generation in takers:
            wanted[generation].embeddings = embeddings
        return []


def _is_needed(
    tile: Tile, running: Mapping[Generation, int], waiting: Iterable[Generation]
) -> bool:
    """Its own client may have left, and another may have asked about the same picture."""
    return any(
        other.key == tile.key
        for generation in (*running, *waiting)
        if not generation.over
        for other in generation.tiles.unread(running.get(generation, 0))
    )
