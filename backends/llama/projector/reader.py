"""From a picture or sound file to its ids and tiles, within the limit on image tokens."""

import hashlib
import importlib.util
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from backends.image.decoding import Size, decode, resized
from backends.llama.projector.image_limit import Segment, TileShape, fit
from backends.llama.projector.library import Chunks, Projector
from backends.llama.projector.planning import ProjectorPlan
from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import BadRequest
from backends.text.media.prompt import MediaItem
from backends.text.media.recent import Recent
from backends.text.media.stand_ins import make_stand_ins
from backends.text.media.tiles import EncodedTile, GoOn, Tile

MOST_AUDIO_SECONDS, LEAST_SAMPLES = 600, 1600
# Every turn of a conversation brings its pictures again, and these spare it the decoding.
LAYOUTS_BYTES, PICTURES_BYTES = 16 * 2**20, 64 * 2**20
ID_BYTES, PIXEL_BYTES = 40, 4


@dataclass(frozen=True)
class Layout:
    ids: list[int]
    tiles: list[tuple[bytes, int, TileShape]]  # each with its key and its start
    measures: pb.MediaSpan
    size: Size  # that a picture is scaled to


class ProjectorReader:
    def __init__(self, projector: Projector, plan: ProjectorPlan) -> None:
        self._projector, self._plan = projector, plan
        self._layouts: Recent[Layout] = Recent(LAYOUTS_BYTES)
        self._pictures: Recent[Image.Image] = Recent(PICTURES_BYTES)
        self._decoding = threading.Lock()  # so that a crowd decodes its picture once

    def read(self, media: pb.Media, number: int) -> MediaItem:
        is_sound = media.kind == pb.MEDIA_KIND_AUDIO
        if not (self._projector.hears if is_sound else self._projector.sees):
            sense = "hear" if is_sound else "see"
            raise BadRequest(f"This model's projector cannot {sense}. Use a model that can.")
        file = media.data
        number = number if self._projector.numbers_pictures and not is_sound else 0
        key = hashlib.sha256(file).digest() + repr((is_sound, media.low_detail, number)).encode()
        layout = self._layouts.get(key) or self._lay_out(key, media, number)
        source = _Source(self._projector, partial(self._cut, key, file, number, layout), layout)
        tiles = [
            Tile(own, start, shape.num_tokens, shape.is_causal, partial(source.encode, shape))
            for own, start, shape in layout.tiles
        ]
        return MediaItem(layout.ids, tiles, layout.measures)

    def _lay_out(self, key: bytes, media: pb.Media, number: int) -> Layout:
        with self._decoding:
            if layout := self._layouts.get(key):
                return layout
            if media.kind == pb.MEDIA_KIND_AUDIO:
                samples = self._samples(media.data)
                measures = pb.MediaSpan(seconds=len(samples) / self._projector.sample_rate)
                size = (0, 0)
                segments = self._projector.segments(self._projector.cut_sound(samples))
            else:
                picture, (width, height) = decode(media.data)
                measures = pb.MediaSpan(width=width, height=height)
                size, segments = self._fit(picture.size, number, low_detail=media.low_detail)
                self._pictures.put(key, resized(picture, size), size[0] * size[1] * PIXEL_BYTES)
            self._check(segments)
            # A prompt cache on disk outlasts the limit, which changes how a picture is cut.
            identity = key + repr((size, self._plan.max_image_tokens)).encode()
            layout = Layout(*_join(identity, segments), measures, size)
            self._layouts.put(key, layout, len(layout.ids) * ID_BYTES)
            return layout

    def _fit(self, size: Size, number: int, *, low_detail: bool) -> tuple[Size, list[Segment]]:
        cut = partial(self._projector.picture_segments, number=number)
        return fit(self._plan.header, cut, size, self._plan.max_image_tokens, low_detail=low_detail)

    def _check(self, segments: list[Segment]) -> None:
        shapes = [segment for segment in segments if isinstance(segment, TileShape)]
        if not shapes or not all(shape.num_tokens for shape in shapes):
            raise BadRequest("It is too small for this model. Send a larger one.")
        longest = max((shape.num_tokens for shape in shapes if not shape.is_causal), default=0)
        if longest > self._plan.batch_tokens:
            raise BadRequest(
                f"This model reads its {longest} tokens at once, but a batch holds only "
                f"{self._plan.batch_tokens}. Raise batch.",
                keys=["parameters.batch"],
            )

    def _cut(self, key: bytes, file: bytes, number: int, layout: Layout) -> Chunks:
        if layout.measures.seconds:
            return self._projector.cut_sound(self._samples(file))
        picture = self._pictures.get(key) or resized(decode(file)[0], layout.size)
        return self._projector.cut_picture(picture.size, number, picture.tobytes())

    def _samples(self, file: bytes) -> NDArray[np.float32]:
        if importlib.util.find_spec("av"):  # only the extras bring it
            from backends.audio import decoding

            samples = decoding.decode(file, self._projector.sample_rate, MOST_AUDIO_SECONDS)
        elif (plain := self._projector.decode_sound(file, MOST_AUDIO_SECONDS)) is not None:
            samples = plain
        else:
            raise BadRequest(
                "The file is damaged, or is no wav, mp3 or flac file. Send one of those, or "
                "`pip install av` on the server for m4a, aac, ogg and webm."
            )
        return np.pad(samples, (0, max(0, LEAST_SAMPLES - len(samples))))


class _Source:
    """It is cut when the first of its tiles is encoded, which a cached picture never is."""

    def __init__(self, projector: Projector, cut: Callable[[], Chunks], layout: Layout) -> None:
        self._projector, self._cut = projector, cut
        _, _, self._last = layout.tiles[-1]
        self._chunks: Chunks | None = None

    def encode(self, shape: TileShape, go_on: GoOn) -> EncodedTile:
        chunks = self._chunks or self._cut()
        self._chunks = None if shape is self._last else chunks
        return self._projector.encode(chunks, shape.index, go_on)


def _join(
    identity: bytes, segments: list[Segment]
) -> tuple[list[int], list[tuple[bytes, int, TileShape]]]:
    ids: list[int] = []
    tiles = []
    for segment in segments:
        if isinstance(segment, list):
            ids += segment
        else:
            key = identity + segment.index.to_bytes(4)
            tiles.append((key, len(ids), segment))
            ids += make_stand_ins(key, segment.num_tokens, segment.num_positions)
    return ids, tiles
