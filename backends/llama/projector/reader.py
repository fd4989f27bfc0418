"""From a picture or sound file to its ids and tiles, within the limit on image tokens."""

import hashlib
import importlib.util
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from backends.image.decoding import Size, decode, measure, resized
from backends.llama.projector.image_limit import Segment, TileShape, fit
from backends.llama.projector.library import Chunks, Projector, aligned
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
VERIFIED_BYTES = 2**20
ID_BYTES, PIXEL_BYTES, DIGEST_BYTES = 40, 4, 200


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
        self._verified: Recent[bool] = Recent(VERIFIED_BYTES)
        self._decoding = threading.Lock()  # so that a crowd decodes its file once

    def read(self, media: pb.Media, number: int, position: int) -> MediaItem:
        is_sound = media.kind == pb.MEDIA_KIND_AUDIO
        if not (self._projector.hears if is_sound else self._projector.sees):
            sense = "hear" if is_sound else "see"
            raise BadRequest(f"This model's projector cannot {sense}. Use a model that can.")
        file = media.data
        number = number if self._projector.numbers_pictures and not is_sound else 0
        offset = 0 if is_sound else position % self._projector.alignment
        digest = hashlib.sha256(file).digest()
        key = digest + repr((is_sound, media.low_detail, number, offset)).encode()
        if not (layout := self._layouts.get(key)):
            layout = (
                self._sound(key, file) if is_sound else self._picture(key, media, number, offset)
            )
        source = _Source(self._projector, partial(self._cut, digest, file, number, layout), layout)
        tiles = [
            Tile(own, start, shape.num_tokens, shape.is_causal, partial(source.encode, shape))
            for own, start, shape in layout.tiles
        ]
        verify = partial(self._verify, digest, file, layout)
        return MediaItem(layout.ids, tiles, layout.measures, verify)

    def _sound(self, key: bytes, file: bytes) -> Layout:
        with self._decoding:
            if layout := self._layouts.get(key):
                return layout
            samples = self._samples(file)
            measures = pb.MediaSpan(seconds=len(samples) / self._projector.sample_rate)
            segments = self._projector.segments(self._projector.cut_sound(samples))
            return self._lay_out(key, segments, measures, size=(0, 0))

    def _picture(self, key: bytes, media: pb.Media, number: int, offset: int) -> Layout:
        decoded_size, (width, height) = measure(media.data)
        size, segments = self._fit(decoded_size, number, low_detail=media.low_detail)
        measures = pb.MediaSpan(width=width, height=height)
        return self._lay_out(key, aligned(segments, offset), measures, size)

    def _lay_out(
        self, key: bytes, segments: list[Segment], measures: pb.MediaSpan, size: Size
    ) -> Layout:
        self._check(segments)
        # A prompt cache on disk outlasts the limit, which changes how a picture is cut.
        identity = key + repr((size, self._plan.max_image_tokens)).encode()
        layout = Layout(*_join(identity, segments), measures, size)
        self._layouts.put(key, layout, len(layout.ids) * ID_BYTES)
        return layout

    def _verify(self, digest: bytes, file: bytes, layout: Layout) -> None:
        if layout.measures.seconds or self._verified.get(digest):
            return
        with self._decoding:
            self._pixels(digest, file, layout.size)
            self._verified.put(digest, True, DIGEST_BYTES)

    def _pixels(self, digest: bytes, file: bytes, size: Size) -> Image.Image:
        key = digest + repr(size).encode()
        if not (picture := self._pictures.get(key)):
            picture = resized(decode(file)[0], size)
            self._pictures.put(key, picture, size[0] * size[1] * PIXEL_BYTES)
        return picture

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

    def _cut(self, digest: bytes, file: bytes, number: int, layout: Layout) -> Chunks:
        if layout.measures.seconds:
            return self._projector.cut_sound(self._samples(file))
        picture = self._pixels(digest, file, layout.size)
        return self._projector.cut_picture(picture.size, number, picture.tobytes())

    def _samples(self, file: bytes) -> NDArray[np.float32]:
        if importlib.util.find_spec("av"):  # only the extras bring it
            from backends.audio import decoding

            samples = decoding.decode(file, self._projector.sample_rate, MOST_AUDIO_SECONDS)
        elif (plain := self._projector.decode_sound(file, MOST_AUDIO_SECONDS)) is not None:
            samples = plain
        else:
            raise BadRequest(
                "The file is damaged, or is no wav, mp3 or flac file. Send one of those. For m4a, "
                f"aac, ogg and webm, run `{sys.executable} -m pip install av` on the server."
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
        return self._projector.encode(chunks, shape, go_on)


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
