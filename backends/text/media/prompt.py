"""Joins the segments of a prompt, text and media, into one list of ids, and finds its tiles."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Protocol

from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import BadMedia, BadRequest, InputTooLong
from backends.text.media.stand_ins import STAND_IN, is_stand_in
from backends.text.media.tiles import Tile, Tiles
from backends.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class MediaItem:
    """One picture or sound."""

    ids: Sequence[int]  # its stand-ins, and the text that the model wants around them
    tiles: Sequence[Tile]
    measures: pb.MediaSpan  # with its width and height, or its seconds
    verify: Callable[[], None]  # raises BadRequest if the file is damaged, which takes decoding it


class MediaReader(Protocol):
    def read(self, media: pb.Media, number: int, position: int) -> MediaItem:
        """Decodes a sound, but only the header of a picture. Any thread may call it.

        `number` counts the earlier ones of its kind in the prompt, and `position` the earlier ids.
        """


def tokenize_segments(
    request: pb.TokenizeRequest,
    vocabulary: Vocabulary,
    reader: MediaReader | None,
    context_size: int,
) -> pb.TokenIds:
    """A prompt that cannot fit is only counted, which needs no picture's pixels."""
    starts = [0, *(placed.range.end for placed in request.media)]
    ends = [*(placed.range.start for placed in request.media), len(request.text)]
    ids, *texts = (
        _tokenize_text(request, start, end, vocabulary)
        for start, end in zip(starts, ends, strict=True)
    )
    frame = vocabulary.frame if request.as_prompt else list
    shift = _first_stand_in(frame([*ids, STAND_IN])) - len(ids)
    num_counted = shift + len(ids) + sum(map(len, texts))
    spans, items, counts = [], [], Counter[int]()
    for placed, text in zip(request.media, texts, strict=True):
        if placed.media.kind == pb.MEDIA_KIND_AUDIO and num_counted >= context_size:
            raise InputTooLong(
                f"The prompt has more than {num_counted} tokens, but the context holds "
                f"{context_size}. Send less text or sound, or raise context_size.",
                context_size=context_size,
            )
        span = pb.MediaSpan(start=shift + len(ids))
        item = _read(placed.media, span.start, counts, reader)
        span.num_tokens = len(item.ids)
        span.MergeFrom(item.measures)
        spans.append(span)
        items.append(item)
        ids += [*item.ids, *text]
        num_counted += len(item.ids)
    if num_counted < context_size:
        for placed, item in zip(request.media, items, strict=True):
            with _blaming(placed.media):
                item.verify()
    return pb.TokenIds(ids=frame(ids), media=spans)


def find_tiles(prompt: pb.TokenIds, reader: MediaReader | None) -> Tiles:
    """The ids are checked against the files, since the caches go by the ids alone."""
    tiles, end, counts = [], 0, Counter[int]()
    for span in prompt.media:
        item = _read(span.media, span.start, counts, reader)
        is_in_order, end = span.start >= end, span.start + len(item.ids)
        with _blaming(span.media):
            if not is_in_order or list(prompt.ids[span.start : end]) != list(item.ids):
                raise BadRequest("The prompt's ids are not those that Tokenize gave for it there.")
            item.verify()
        tiles += [replace(tile, start=span.start + tile.start) for tile in item.tiles]
    return Tiles(tiles)


def _read(
    media: pb.Media, position: int, counts: Counter[int], reader: MediaReader | None
) -> MediaItem:
    """`counts` has the earlier media by their kind, and gains this one."""
    with _blaming(media):
        if reader is None:
            raise BadRequest("This model takes only text. Name its projector in mmproj.")
        item = reader.read(media, counts[media.kind], position)
    counts[media.kind] += 1
    return item


@contextmanager
def _blaming(media: pb.Media) -> Iterator[None]:
    try:
        yield
    except BadRequest as error:
        raise BadMedia(media, str(error), keys=error.keys) from error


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
