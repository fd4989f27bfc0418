"""Piper and whisper.cpp through the official client, from YAMLs that name no backend."""

import io
import json
import os
import re
import wave
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import openai
import pytest

from tests.support.models.media import audio_file, files_under, ljspeech, needs, whisper_tiny
from tests.support.server import running_server
from tests.support.streams import status_of
from tests.support.waiting import eventually

pytestmark = needs("av", "piper", "pywhispercpp")

TEXT = "Today the weather is nice. We will go to the park after dinner."
LONG = "This sentence is one of very many. " * 100


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Every place in which the server might write."""
    return tmp_path_factory.mktemp("s")


@pytest.fixture(scope="module")
def server(home):
    (folder := home / "models").mkdir()
    for file in (whisper_tiny(), ljspeech()):
        (folder / file.name).symlink_to(file)
    # With its noise, the voice now and then says a word that so small a Whisper mishears.
    settings = json.loads(Path(f"{ljspeech()}.json").read_bytes())
    settings["inference"] |= {"noise_scale": 0, "noise_w": 0}
    (folder / f"{ljspeech().name}.json").write_text(json.dumps(settings))
    environment = os.environ | {"TMPDIR": str(home), "HOME": str(home)}
    with running_server(folder, env=environment, cwd=home) as server:
        server.add_model(whisper_tiny().name, name="ears", parameters={"language": "en"})
        server.add_model(ljspeech().name, name="mouth")
        yield server


@pytest.fixture(scope="module")
def recording(server):
    return say(server, response_format="wav").content


def say(server, text=TEXT, model="mouth", voice="default", **fields):
    return server.openai.audio.speech.create(model=model, input=text, voice=voice, **fields)


def hear(server, file, model="ears", **fields):
    return server.openai.audio.transcriptions.create(model=model, file=("a", file), **fields)


def words(text):
    return re.findall(r"\w+", text.lower())


def seconds(wav):
    with wave.open(io.BytesIO(wav)) as file:
        return file.getnframes() / file.getframerate()


def warning_codes(response):
    return [one["code"] for one in json.loads(response.headers.get("x-podium-warnings", "[]"))]


def test_what_is_spoken_is_heard_and_nothing_stays_on_disk(server, home):
    before = files_under(home)
    spoken = say(server)
    assert spoken.response.headers["content-type"] == "audio/mpeg"
    assert warning_codes(spoken.response) == []
    heard = hear(server, spoken.content)
    assert (words(heard.text), heard.warnings) == (words(TEXT), [])
    assert files_under(home) == before
    server.wait_for_log("speech status=200 model=mouth")
    server.wait_for_log("transcriptions status=200 model=ears")


def test_a_large_stereo_upload_gives_timed_segments_and_words(server, recording):
    from backends.audio.decoding import decode

    file = audio_file(decode(recording, 96_000, 0), 96_000, layout="stereo")
    assert len(file) > 2**20  # what Starlette would keep in memory by itself
    heard = hear(
        server,
        file,
        response_format="verbose_json",
        timestamp_granularities=["word", "segment"],
        language="auto",
        prompt="A plan for the day.",
    )
    assert (heard.language, heard.duration) == ("en", pytest.approx(seconds(recording), abs=0.01))
    assert "".join(segment.text for segment in heard.segments).strip() == heard.text
    assert [word.word for word in heard.words] == heard.text.split()
    times = [time for word in heard.words for time in (word.start, word.end)]
    assert times == sorted(times)
    assert heard.duration / 2 < times[-1] <= heard.duration


@pytest.mark.parametrize(
    ("format", "start"),
    [
        ("text", ""),
        ("srt", r"1\n00:00:00,000 --> 00:00:0\d,\d{3}\n"),
        ("vtt", r"WEBVTT\n\n00:00:00\.000 --> 00:00:0\d\.\d{3}\n"),
    ],
    ids=["text", "srt", "vtt"],
)
def test_plain_text_and_subtitles(server, recording, format, start):
    assert re.match(start + "Today the weather", hear(server, recording, response_format=format))


def test_a_short_recording_passes_a_long_one_which_loses_no_word(server, recording):
    from backends.audio.decoding import decode

    places = ["park", "market", "river", "station", "school", "garden", "office", "beach"]
    days = ["Monday", "Friday"]
    text = " ".join(f"On {day} we will walk to the {place}." for day in days for place in places)
    long = say(server, text, response_format="flac", speed=0.7).content
    duration = len(decode(long, 16_000, 0)) / 16_000
    assert duration > 40
    hear(server, recording)
    (worker,) = [one for one in server.worker_processes() if "backends.whisper" in one.cmdline()]

    with ThreadPoolExecutor(1) as aside:
        hearing = aside.submit(hear, server, long, response_format="verbose_json")
        eventually(lambda: status_of(worker).running)
        assert words(hear(server, recording).text) == words(TEXT)
        assert not hearing.done()

    heard = hearing.result()
    assert [word for word in words(heard.text) if word in places] == places * len(days)
    times = [time for segment in heard.segments for time in (segment.start, segment.end)]
    assert times == sorted(times)
    assert times[-1] == pytest.approx(duration, abs=2)


def test_a_translation_is_in_english(server, recording):
    heard = server.openai.audio.translations.create(
        model="ears", file=("a", recording), response_format="verbose_json"
    )
    assert heard.task == "translate"
    assert "weather" in heard.text


def test_silence_is_no_text_and_a_warning(server):
    heard = hear(server, audio_file(np.zeros(32_000), 16_000))
    assert (heard.text, [one["code"] for one in heard.warnings]) == ("", ["no_speech"])


def test_a_bad_upload_is_a_400(server, recording):
    for file, cause in ((b"", "empty"), (b"Hello" * 999, "not audio"), (recording[:9999], "cut")):
        with pytest.raises(openai.BadRequestError, match=cause):
            hear(server, file)
    with pytest.raises(openai.BadRequestError, match="no language 'klingon'"):
        hear(server, recording, language="klingon")
    with pytest.raises(openai.BadRequestError, match="limit of 3600 seconds"):
        hear(server, audio_file(np.zeros(4000), 1))


@pytest.mark.parametrize(
    ("format", "magic"), [("opus", b"OggS"), ("flac", b"fLaC"), ("aac", b"\xff\xf1")]
)
def test_each_format_is_what_it_says(server, format, magic):
    assert say(server, "Hi.", response_format=format).content.startswith(magic)


def test_speed_changes_the_length(server):
    slow, fast = (
        seconds(say(server, TEXT[:26], response_format="wav", speed=speed).content)
        for speed in (0.5, 2)
    )
    assert 0.5 < fast < slow / 2 < 3


def test_localais_route_gives_wav_of_the_true_length(server):
    response = server.post("/tts", model="mouth", input="Hello. Goodbye.", backend="piper")
    assert 0.5 < seconds(response.content) < 4
    assert warning_codes(response) == ["field_ignored"]


@pytest.mark.slow
def test_piper_says_that_it_cannot_clone_a_voice(server):
    model = server.add_model(ljspeech().name, **{"vall-e": {"audio_path": "anna.wav"}})

    assert warning_codes(say(server, "Hi.", model).response) == ["ignored_key"]


def test_openais_voices_work_with_a_warning_and_other_faults_are_a_status(server):
    assert warning_codes(say(server, "Hi.", voice="alloy").response) == ["voice_replaced"]
    with pytest.raises(openai.BadRequestError, match="no voice 'nobody'"):
        say(server, voice="nobody")
    with pytest.raises(openai.BadRequestError, match="nothing that this voice can say"):
        say(server, " . ")
    with pytest.raises(openai.BadRequestError, match="speaks 'en', not 'de'"):
        say(server, extra_body={"language": "de"})


def test_the_yamls_voice_picks_a_speaker(server):
    model = server.add_model(ljspeech().name, tts={"voice": "carol"})
    with pytest.raises(openai.BadRequestError, match="no voice 'carol'"):
        say(server, model=model)
    assert say(server, "Hi.", model=model, voice="ljspeech").content
    (server.folder / f"{model}.yaml").unlink()  # or it would answer to the name of its file


def test_a_damaged_voice_is_named(server):
    (server.folder / "junk.onnx").write_bytes(b"junk")
    (server.folder / "junk.onnx.json").symlink_to(f"{ljspeech()}.json")
    with pytest.raises(openai.InternalServerError, match=r"junk\.onnx and its \.json are damaged"):
        say(server, model=server.add_model("junk.onnx", backend="piper"))


def test_sound_starts_early_and_breaks_off_if_the_worker_dies(server):
    body = {"model": "mouth", "input": LONG, "stream": True}
    with server.http.stream("POST", "/tts", json=body) as response:
        parts = response.iter_bytes()
        received = bytearray(next(parts))
        for worker in server.worker_processes():
            if "backends.piper" in worker.cmdline():
                worker.kill()
        with pytest.raises(httpx.RemoteProtocolError):
            any(map(received.extend, parts))
    assert received.count(b"WAVEfmt") == 1
    server.wait_for_log("The speech of 'mouth' broke off")
    server.wait_for_log("/tts status=200 model=mouth .* error=worker_failed")
    assert say(server, "Hi.").content


def test_a_voice_and_a_listener_answer_to_the_names_of_their_files(server):
    body = {"model": ljspeech().name, "backend": "piper", "input": TEXT, "voice": ljspeech().name}

    sound = server.post("/tts", **body)

    assert sound.headers["content-type"] == "audio/wav"
    assert words(hear(server, sound.content, model=whisper_tiny().name).text) == words(TEXT)
    loaded = {worker["name"] for worker in server.http.get("/backend/ps").json()["workers"]}
    assert not loaded & {ljspeech().name, whisper_tiny().name}
