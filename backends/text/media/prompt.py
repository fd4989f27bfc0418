"""Joins the segments of a prompt, text and media, into one list of ids, and finds its tiles."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import BadMedia, BadRequest
from backends.text.media.stand_ins import is_stand_in
from backends.text.media.tiles import Tile, Tiles
from backends.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class MediaItem:
    """One picture or sound."""

    ids: Sequence[int]  # its stand-ins, and the text that the model wants around them
    tiles: Sequence[Tile]
    measures: pb.MediaSpan  # with its width and height, or its seconds


class MediaReader(Protocol):
    def read(self, media: pb.Media, number: int) -> MediaItem:
        """Checks the file, and encodes nothing. Any thread may call it.

        `number` counts the earlier ones of its kind in the prompt.
        """


def tokenize_segments(
    request: pb.TokenizeRequest, vocabulary: Vocabulary, reader: MediaReader | None
) -> pb.TokenIds:
    ids: list[int] = []
    spans, start = [], 0
    items = _read_each((placed.media for placed in request.media), reader)
    for placed, item in zip(request.media, items, strict=True):
        ids += _tokenize_text(request, start, placed.range.start, vocabulary)
        span = pb.MediaSpan(start=len(ids), num_tokens=len(item.ids))
        span.MergeFrom(item.measures)
        spans.append(span)
        ids += item.ids
        start = placed.range.end
    ids += _tokenize_text(request, start, len(request.text), vocabulary)
    framed = vocabulary.frame(ids) if request.as_prompt else ids
    shift = _first_stand_in(framed) - _first_stand_in(ids)
    for span in spans:
        span.start += shift
    return pb.TokenIds(ids=framed, media=spans)


def find_tiles(prompt: pb.TokenIds, reader: MediaReader | None) -> Tiles:
    """The ids are checked against the files, since the caches go by the ids alone."""
    tiles, end = [], 0
    items = _read_each((span.media for span in prompt.media), reader)
    for span, item in zip(prompt.media, items, strict=True):
        is_in_order, end = span.start >= end, span.start + len(item.ids)
        if not is_in_order or list(prompt.ids[span.start : end]) != list(item.ids):
            raise BadMedia(span.media, "The prompt's ids are not those that Tokenize gave for it.")
        tiles += [replace(tile, start=span.start + tile.start) for tile in item.tiles]
    return Tiles(tiles)


def _read_each(every: Iterable[pb.Media], reader: MediaReader | None) -> Iterator[MediaItem]:
    counts: Counter[int] = Counter()
    for media in every:
        if reader is None:
            raise BadMedia(media, "This model takes only text. Name its projector in mmproj.")
        try:
            yield reader.read(media, counts[media.kind])
        except BadRequest as error:
            raise BadMedia(media, str(error), keys=error.keys) from error
        counts[media.kind] += 1


def _tokenize_text(
    request: pb.TokenizeRequest, start: int, end: int, vocabulary: Vocabulary
) -> list[int]:
    plain = [
        pb.Range(start=max(span.start, start) - start, end=min(span.end, end) - start)
        for span in request.plain
        if span.start < end and span.end > start
    ]
    segment = pb.TokenizeRequest(text=request.text[start:end], plain=plain)
    segment.no_leading_space = request.no_leading_space and not start
    return vocabulary.tokenize(segment) if segment.text else []


def _first_stand_in(ids: Sequence[int]) -> int:
    return next(index for index, token in enumerate(ids) if is_stand_in(token))
