"""From Whisper's tokens to segments and words that hold speech alone."""

import codecs
import re
from collections.abc import Iterable
from dataclasses import dataclass

from backends.protocol import worker_pb2 as pb

# Whisper learnt from subtitles, and so describes sounds: [BLANK_AUDIO], (wind blowing), *sigh*, ♪.
# Brackets are never speech. The others may be, unless they are all that a segment holds.
MARKER = re.compile(r"\s*\[[^][]*\]|\s*[♪♫]+|\A\s*(?:\([^()]*\)\s*|\*[^*]*\*\s*)+\Z")
SPACED_WORD = re.compile(r"\S+")
UNSPACED_WORD = re.compile(r"[A-Za-z0-9]+[^\w\s]*|\S[^\w\s]*")
WITHOUT_SPACES = frozenset({"zh", "yue", "ja", "th", "lo", "my", "km", "bo"})


@dataclass(frozen=True)
class TimedToken:
    piece: bytes  # may hold part of a character
    start: float
    end: float


@dataclass(frozen=True)
class Segment:
    tokens: list[TimedToken]
    start: float
    end: float


def write_transcript(
    transcript: pb.Transcript, segments: Iterable[Segment], language: str, *, word_times: bool
) -> None:
    """A segment keeps the space before it, so that the segments, joined, are the text."""
    word = UNSPACED_WORD if language in WITHOUT_SPACES else SPACED_WORD
    decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def timed(text: str, start: float, end: float) -> pb.TimedText:
        # Whisper hears 30 seconds at a time, and may place an end in the padding.
        start, end = (min(max(time, 0), transcript.seconds) for time in (start, end))
        return pb.TimedText(text=text, start_seconds=start, end_seconds=max(start, end))

    for segment in segments:
        letters = [(one, token) for token in segment.tokens for one in decoder.decode(token.piece)]
        for marker in reversed([*MARKER.finditer("".join(letter for letter, _ in letters))]):
            del letters[marker.start() : marker.end()]
        text = "".join(letter for letter, _ in letters)
        if not any(map(str.isalnum, text)):
            continue
        transcript.segments.append(timed(text, segment.start, segment.end))
        for found in word.finditer(text) if word_times else ():
            (_, first), (_, last) = letters[found.start()], letters[found.end() - 1]
            transcript.words.append(timed(found[0], first.start, last.end))
