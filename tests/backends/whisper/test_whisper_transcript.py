import pytest

from backends.protocol import worker_pb2 as pb
from backends.whisper.transcript import Segment, TimedToken, write_transcript


def written(*segments, language="en", seconds=100):
    """Each token takes a second."""
    transcript, timed, start = pb.Transcript(seconds=seconds), [], 0
    for pieces in segments:
        tokens = [TimedToken(piece, time, time + 1) for time, piece in enumerate(pieces, start)]
        timed.append(Segment(tokens, start, start + len(tokens)))
        start += len(tokens)
    write_transcript(transcript, timed, language, word_times=True)
    words = [(word.text, word.start_seconds, word.end_seconds) for word in transcript.words]
    return [segment.text for segment in transcript.segments], words


@pytest.mark.parametrize(
    "marker", [" [BLANK_AUDIO]", " [ Silence ]", " (wind blowing)", " *sigh*", " ♪♪", " ...", ""]
)
def test_a_segment_that_only_describes_a_sound_is_dropped(marker):
    assert written([bytes([byte]) for byte in marker.encode()]) == ([], [])


def test_a_marker_within_speech_goes_and_an_aside_stays():
    segments, words = written([b" Hel", b"lo", b" [", b"MUSIC", b"]", b" (all)", b" there", b"."])
    assert segments == [" Hello (all) there."]
    assert words == [("Hello", 0, 2), ("(all)", 5, 6), ("there.", 6, 8)]


def test_a_character_may_be_split_between_tokens_and_segments():
    text = "你好。".encode()
    segments, words = written([text[:2], text[2:4]], [text[4:]], language="zh")
    assert segments == ["你", "好。"]
    assert [word for word, _, _ in words] == ["你", "好。"]


def test_no_time_lies_past_the_end():
    assert written([b" One", b" two"], seconds=1.5)[1] == [("One", 0, 1), ("two", 1, 1.5)]
