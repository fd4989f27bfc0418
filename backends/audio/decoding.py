"""From an uploaded file to mono samples."""

import io
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from backends.audio.truncation import is_cut_off
from backends.skeleton.errors import BadRequest

# FFmpeg also knows playlists and scripts, which would have it open the files and URLs they name.
ONLY_THESE_BYTES = {
    "format_whitelist": "wav,mp3,mov,ogg,matroska,flac,aac",
    "protocol_whitelist": "none",
}
# Tags need not be UTF-8. PyAV 19 takes any by itself, and refuses this argument.
ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
)
MAX_BAD_SHARE = 0.1
PART_SECONDS = 40
WAY_OUT = "Send a whole wav, mp3, m4a, aac, ogg, webm or flac file."


def decode(file: bytes, sample_rate: int, max_seconds: float) -> NDArray[np.float32]:
    """A `max_seconds` of 0 is no limit."""
    return np.concatenate([*decode_in_parts(file, sample_rate, max_seconds)])


def decode_in_parts(
    file: bytes, sample_rate: int, max_seconds: float
) -> Iterator[NDArray[np.float32]]:
    """A fault may show only after the last part."""
    if not file:
        raise BadRequest(f"The file is empty. {WAY_OUT}")
    pcm, num_samples = bytearray(), 0
    try:
        with av.open(
            io.BytesIO(file), "r", container_options=ONLY_THESE_BYTES, **ANY_TAGS
        ) as container:
            for frame in _resampled(_frames(container, max_seconds), sample_rate):
                pcm += frame.to_ndarray().tobytes()
                num_samples += frame.samples
                if len(pcm) >= 2 * PART_SECONDS * sample_rate:
                    yield _as_floats(pcm)
                    pcm = bytearray()
            if is_cut_off(file, container, num_samples / sample_rate):
                raise BadRequest(f"The file is cut off: it ends too early. {WAY_OUT}")
    except av.FFmpegError:
        raise BadRequest(f"The file is not audio, or is damaged or cut off. {WAY_OUT}") from None
    if not num_samples:
        raise BadRequest(f"The file holds no audio. {WAY_OUT}")
    if pcm:
        yield _as_floats(pcm)


def _as_floats(pcm: bytearray) -> NDArray[np.float32]:
    return np.divide(np.frombuffer(pcm, np.int16), 2**15, dtype=np.float32)


def _frames(container: InputContainer, max_seconds: float) -> Iterator[av.AudioFrame]:
    """The length is counted as it comes: a header may lie, and silence compresses to nothing."""
    if not container.streams.audio:
        raise BadRequest(f"The file has no audio track. {WAY_OUT}")
    seconds = 0.0
    for frame in _decoded(container):
        seconds += frame.samples / frame.sample_rate
        if 0 < max_seconds < seconds:
            raise BadRequest(
                f"The audio is longer than the limit of {max_seconds:g} seconds. Send it in parts."
            )
        yield frame


def _decoded(container: InputContainer) -> Iterator[av.AudioFrame]:
    """An MP3 may hold padding, lyrics, or the tag of a file that was joined to it: not frames."""
    num_bad = num_packets = 0
    for packet in container.demux(audio=0):
        num_packets += 1
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            if container.format.name != "mp3":
                raise
            num_bad += 1
    if num_bad > MAX_BAD_SHARE * num_packets:
        raise BadRequest(f"The file is not audio, or is damaged. {WAY_OUT}")


def _resampled(frames: Iterable[av.AudioFrame], sample_rate: int) -> Iterator[av.AudioFrame]:
    """Recordings that were joined end to end may change their rate or channels midway."""
    for _, alike in groupby(frames, lambda one: (one.format.name, one.layout.name, one.rate)):
        resampler = av.AudioResampler("s16", "mono", sample_rate)
        for frame in chain(alike, [None]):
            yield from resampler.resample(frame)
