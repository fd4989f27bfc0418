"""The size at which a picture keeps to the limit on image tokens, or to `detail: low`.

The limit counts every token that a picture adds to the prompt, which `mtmd`'s own does not.
"""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

from backends.image.decoding import Size, scaled
from backends.llama.model.header import GgufHeader

LOW_DETAIL_SIDE = 512  # as at OpenAI
# SmolVLM's family: the most markers around a tile and around the overview, and those that open it.
TILE_MARKERS, OVERVIEW_MARKERS, OVERVIEW_OPENING = 3, 4, 2
USUAL_GRID_SIDE, STRETCH = 2048, 1.2


@dataclass(frozen=True)
class TileShape:
    index: int  # among all of mtmd's chunks
    num_tokens: int
    num_positions: int
    is_causal: bool
    num_skipped: int = 0  # rows that the encoder gives before those tokens


Segment = list[int] | TileShape
Cut = Callable[[Size], list[Segment]]


def library_limit(projector: GgufHeader, limit: int) -> int:
    """What `mtmd` is told. For a grid it counts only the tiles, without the overview."""
    if not (limit and _cuts_a_grid(projector)):
        return limit
    keys = projector.metadata
    side = keys["clip.vision.image_size"] // keys["clip.vision.patch_size"]
    per_tile: int = (side // keys.get("clip.vision.projector.scale_factor", 1)) ** 2
    return per_tile * max(1, (limit - per_tile - OVERVIEW_MARKERS) // (per_tile + TILE_MARKERS))


def fit(
    projector: GgufHeader, cut: Cut, size: Size, limit: int, *, low_detail: bool
) -> tuple[Size, list[Segment]]:
    """The size to scale a picture to, and what it then becomes. A `limit` of 0 is none."""
    if low_detail:
        size = scaled(size, LOW_DETAIL_SIDE)
    is_over = 0 < limit < _num_tokens(cut(size))
    if _cuts_a_grid(projector):
        if is_over and not low_detail:
            size = _stretched(cut, scaled(size, USUAL_GRID_SIDE), limit)
        if low_detail or 0 < limit < _num_tokens(cut(size)):
            return size, _overview(cut(size))
    elif is_over:
        size = _shrunk(cut, size, limit)
    return size, cut(size)


def _cuts_a_grid(projector: GgufHeader) -> bool:
    """SmolVLM's family scales every picture to one size, so its shape alone decides its tiles."""
    return bool(projector.metadata.get("clip.projector_type") == "idefics3")


def _stretched(cut: Cut, size: Size, limit: int) -> Size:
    """A thin picture takes a whole row of tiles, and a less thin one a shorter row."""
    while min(size) < max(size) and _num_tokens(cut(size)) > limit:
        least = min(max(size), int(min(size) * STRETCH) + 1)
        size = max(size[0], least), max(size[1], least)
    return size


def _overview(segments: list[Segment]) -> list[Segment]:
    """The whole picture in one tile, which is how the family's makers save time too."""
    markers, *rest = segments[-3:]
    assert isinstance(markers, list)
    return [markers[-OVERVIEW_OPENING:], *rest]


def _shrunk(cut: Cut, size: Size, limit: int) -> Size:
    """The largest within the limit. If there is none, the largest of the cheapest."""

    def tokens_at(side: int) -> int:
        return _num_tokens(cut(scaled(size, side)))

    sides = range(-(-max(size) // min(size)), max(size) + 1)
    most = max(limit, tokens_at(sides[0]))
    return scaled(size, sides[bisect_right(sides, most, key=tokens_at) - 1])


def _num_tokens(segments: list[Segment]) -> int:
    return sum(len(one) if isinstance(one, list) else one.num_tokens for one in segments)
