"""From mono samples to an audio file, which is handed on while it grows."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import BadRequest


@dataclass(frozen=True)
class AudioEncoding:
    container: str
    codec: str
    sample_rate: int | None = None  # None keeps the voice's own
    bit_rate: int = 0
    options: dict[str, str] = field(default_factory=dict)
    streams: bool = True


FORMATS = {
    "wav": AudioEncoding("wav", "pcm_s16le"),
    # libsndfile cannot read a FLAC file that does not state its length.
    "flac": AudioEncoding("flac", "flac", streams=False),
    "mp3": AudioEncoding("mp3", "libmp3lame", bit_rate=64_000),
    "aac": AudioEncoding("adts", "aac", bit_rate=64_000),
    # By default, Ogg holds a second of sound back to fill a page.
    "opus": AudioEncoding("ogg", "libopus", 48_000, 48_000, {"page_duration": "100000"}),
    # Raw samples cannot state their rate, and OpenAI's clients assume this one.
    "pcm": AudioEncoding("s16le", "pcm_s16le", 24_000),
}


def find_format(name: str) -> AudioEncoding:
    if name not in FORMATS:
        raise BadRequest(f"There is no audio format {name!r}. Use one of {', '.join(FORMATS)}.")
    return FORMATS[name]


def encode(
    parts: Iterable[NDArray[np.float32]], sample_rate: int, format: AudioEncoding
) -> Iterator[pb.Audio]:
    """A message for each part, so that a caller can stop there, and one that ends the file."""
    file = _Pipe() if format.streams else io.BytesIO()
    rate = format.sample_rate or sample_rate
    # `bitexact` leaves FFmpeg's name out, so that a WAV header has the 44 bytes that many assume.
    options = {"flush_packets": "1", "fflags": "bitexact"} | format.options
    with av.open(file, "w", format.container, container_options=options) as container:
        stream: Any = container.add_stream(
            format.codec, rate, layout="mono", bit_rate=format.bit_rate
        )
        position = 0
        for samples in parts:
            frame = av.AudioFrame.from_ndarray(samples[np.newaxis], "flt", "mono")
            frame.rate, frame.time_base, frame.pts = sample_rate, Fraction(1, sample_rate), position
            position += len(samples)
            container.mux(stream.encode(frame))
            yield pb.Audio(data=file.drain() if isinstance(file, _Pipe) else b"", sample_rate=rate)
        container.mux(stream.encode(None))
    yield pb.Audio(data=file.getvalue(), sample_rate=rate)


class _Pipe(io.BytesIO):
    """Tells FFmpeg that it cannot go back to complete a header."""

    def seekable(self) -> bool:
        return False

    def drain(self) -> bytes:
        written = self.getvalue()
        self.seek(0)
        self.truncate()
        return written
