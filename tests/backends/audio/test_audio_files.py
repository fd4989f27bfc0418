import io
import socket

import numpy as np
import pytest

from backends.skeleton.errors import BadRequest
from tests.support.models.media import KINDS, audio_file, needs, tone

pytestmark = needs("av")

RATE = 16_000


def decode(file, max_seconds=60):
    from backends.audio.decoding import decode

    return decode(file, RATE, max_seconds)


def pitch(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * RATE / len(samples)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("rate", "layout"), [(8000, "mono"), (22050, "mono"), (48000, "stereo")])
def test_any_rate_and_layout_keeps_its_length_and_pitch(kind, rate, layout):
    samples = decode(audio_file(tone(2, rate), rate, kind, layout))
    assert len(samples) / RATE == pytest.approx(2, abs=0.15)
    assert pitch(samples) == pytest.approx(440, abs=1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("share", [0, 0.0005, 0.3, 0.5, 0.9])
def test_a_file_that_is_cut_off_is_refused(kind, share):
    file = audio_file(tone(6, RATE), RATE, kind)
    with pytest.raises(BadRequest, match="Send a whole"):
        decode(file[: int(len(file) * share)])


@pytest.mark.parametrize(("kind", "option"), [("webm", "live=1"), ("mp3", "write_xing=0")])
def test_a_recording_that_does_not_state_its_length_is_taken(kind, option):
    file = audio_file(tone(2, RATE), RATE, kind, **dict([option.split("=")]))
    assert len(decode(file)) / RATE == pytest.approx(2, abs=0.15)


def test_recordings_that_were_joined_may_change_their_rate():
    bare = {"write_xing": "0", "id3v2_version": "0"}
    parts = [audio_file(tone(1, rate), rate, "mp3", **bare) for rate in (44100, 48000)]
    assert len(decode(b"".join(parts))) / RATE == pytest.approx(2, abs=0.15)


def test_an_mp3_may_hold_what_is_not_audio_but_not_much_of_it():
    file = audio_file(tone(2, RATE), RATE, "mp3")
    assert len(decode(file + bytes(3000))) / RATE == pytest.approx(2, abs=0.15)
    assert len(decode(file + file)) / RATE == pytest.approx(4, abs=0.25)
    with pytest.raises(BadRequest, match="damaged"):
        decode(file + (b"junk" * 9 + file[-600:]) * 20)


def test_tags_need_not_be_utf_8():
    file = audio_file(tone(1, RATE), RATE).replace(b"Lavf", b"\xe9\xff\xe9\xff")
    assert len(decode(file)) == RATE


def test_the_length_is_limited_whatever_the_size():
    with pytest.raises(BadRequest, match="limit of 5 seconds"):
        decode(audio_file(np.zeros(60 * RATE), RATE, "flac"), max_seconds=5)


def test_a_playlist_opens_neither_files_nor_urls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.mp3").write_bytes(audio_file(tone(1, RATE), RATE, "mp3"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        for name in ("other.mp3", f"http://127.0.0.1:{listener.getsockname()[1]}/other.mp3"):
            for playlist in (
                f"ffconcat version 1.0\nfile {name}\n",
                f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{name}\n#EXT-X-ENDLIST\n",
            ):
                with pytest.raises(BadRequest, match="not audio"):
                    decode(playlist.encode())
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("name", ["wav", "mp3", "opus", "flac", "aac", "pcm"])
def test_the_messages_joined_are_one_file(name):
    from backends.audio.encoding import FORMATS, encode

    parts = iter(np.split(np.float32(tone(3, 22050)), 3))
    messages = encode(parts, 22050, FORMATS[name])
    first = next(messages).data
    file = first + b"".join(message.data for message in messages)
    if name == "pcm":
        file = audio_file(np.frombuffer(file, "<i2") / 2**15, 24_000)
    samples = decode(file)
    assert len(samples) / RATE == pytest.approx(3, abs=0.15)
    assert pitch(samples) == pytest.approx(440, abs=1)
    assert name == "flac" or 0.2 < len(first) / len(file) < 0.5


def test_flac_states_its_length():
    import av

    from backends.audio.encoding import FORMATS, encode

    messages = encode([np.float32(tone(1, RATE))] * 3, RATE, FORMATS["flac"])
    with av.open(io.BytesIO(b"".join(message.data for message in messages))) as container:
        assert container.streams.audio[0].duration == 3 * RATE
