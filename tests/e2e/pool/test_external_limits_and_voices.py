"""What a LocalAI backend gets for an unset max_tokens, and as its reference voice."""

import json

import pytest

from tests.e2e.pool.test_external_backends import calls, install_backend
from tests.support.server import CHAT, COMPLETIONS, HELLO, podium, running_server

pytestmark = pytest.mark.slow

TOKENS, AUDIO_PATH, LANGUAGE = "4", "38", "5"  # LocalAI's field numbers
NAMES = ("box", "sglang", "cuda12-vllm", "llama-cpp", "mlx", "coqui", "piper")
WHOLE = 600  # the tokens of the story that the mock's long models tell
# Each dialect's route, its request, and where its reply says how it ended.
DIALECTS = {
    "chat": (CHAT, {"messages": HELLO}, lambda reply: reply["choices"][0]["finish_reason"]),
    "text": (COMPLETIONS, {"prompt": "x"}, lambda reply: reply["choices"][0]["finish_reason"]),
    "responses": ("/v1/responses", {"input": "x"}, lambda reply: reply["status"]),
    "ollama-chat": ("/api/chat", {"messages": HELLO}, lambda reply: reply["done_reason"]),
    "ollama": ("/api/generate", {"prompt": "x"}, lambda reply: reply["done_reason"]),
    "llama-server": ("/completion", {"prompt": "x"}, lambda reply: reply["stop_type"]),
    "anthropic": ("/v1/messages", {"messages": HELLO}, lambda reply: reply["stop_reason"]),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("attached")
    (root / "models").mkdir()
    program = install_backend(root / "backend")
    attached = ",".join(f"{name}:{program}" for name in NAMES)
    flags = ["--external-grpc-backends", attached, "--max-active-backends", "3"]
    with running_server(root / "models", *flags) as server:
        yield server


@pytest.fixture(scope="module")
def short_by_default(server):
    return server.add_model("long-200", backend="sglang")


def received(server, method):
    return calls(server.folder.parent / "backend", method)


def sent_limit(server):
    return received(server, "PredictStream")[-1].get(TOKENS, [0])[0]


@pytest.mark.parametrize(
    ("dialect", "fields", "sent", "ending"),
    [
        ("chat", {}, 0, "length"),
        ("chat", {"max_tokens": -1}, 0, "length"),
        ("chat", {"max_completion_tokens": 700}, 700, "stop"),
        ("text", {}, 0, "length"),
        ("responses", {}, 0, "incomplete"),
        ("ollama-chat", {}, 0, "length"),
        ("ollama", {"options": {"num_predict": -2}}, 0, "length"),
        ("llama-server", {"n_predict": -1}, 0, "limit"),
        ("anthropic", {"max_tokens": 200}, 200, "max_tokens"),
    ],
)
def test_no_limit_is_zero_in_every_dialect_and_a_cut_is_no_clean_stop(
    server, short_by_default, dialect, fields, sent, ending
):
    path, body, ending_of = DIALECTS[dialect]

    reply = server.whole(path, model=short_by_default, stream=False, **body, **fields)

    assert (sent_limit(server), ending_of(reply)) == (sent, ending)


def test_an_unknown_backends_short_limit_is_named_and_then_lifted(server):
    model = server.add_model("long-200", backend="box")

    first = server.whole(CHAT, model=model, messages=HELLO)

    (warning,) = first["warnings"]
    assert (first["usage"]["completion_tokens"], warning["code"]) == (200, "backend_limit")
    assert "Set max_tokens" in warning["message"]
    assert server.chat(model).completion_tokens == WHOLE


@pytest.mark.parametrize(
    ("file", "backend", "config", "sent", "tokens", "codes"),
    [
        ("long", "llama-cpp", {"parameters": {"max_tokens": -1}}, 0, WHOLE, []),
        ("long-200", "cuda12-vllm", {"parameters": {"max_tokens": 0}}, 4096, WHOLE, []),
        ("long-200", "cuda12-vllm", {"max_model_len": 307}, 307, 300, ["backend_limit"]),
    ],
)
def test_each_backend_gets_what_its_source_reads_as_no_limit(
    server, file, backend, config, sent, tokens, codes
):
    answer = server.chat(server.add_model(file, backend=backend, **config))

    assert (sent_limit(server), answer.completion_tokens) == (sent, tokens)
    assert (answer.finish_reason, answer.warning_codes) == ("length" if codes else "stop", codes)


def test_a_limit_is_seen_without_counts_though_some_tokens_have_no_text(server):
    answer = server.chat(server.add_model("long-uncounted", backend="mlx"), max_tokens=9)

    assert answer.finish_reason == "length"


def speak(server, model):
    return server.post("/tts", model=model, input="Hi")


def test_the_voice_reaches_the_backend_and_a_new_recording_is_loaded(server):
    config = {"vall-e": {"audio_path": "anna.wav"}, "parameters": {"language": "de"}}
    model, voice = server.add_model("xtts", backend="coqui", **config), server.folder / "anna.wav"

    assert f"There is no file {voice}" in speak(server, model).json()["error"]["message"]

    voice.write_bytes(b"RIFF")
    spoken = speak(server, model)
    assert (spoken.content, spoken.headers.get("x-podium-warnings")) == (b"RIFF speech", None)
    assert received(server, "LoadModel")[-1][AUDIO_PATH] == [str(voice)]
    assert received(server, "TTS")[-1][LANGUAGE] == ["de"]

    loads = len(received(server, "LoadModel"))
    speak(server, model)
    voice.write_bytes(b"RIFF again")
    speak(server, model)
    assert len(received(server, "LoadModel")) == loads + 1


def test_a_backend_with_fixed_voices_speaks_and_warns(server):
    model = server.add_model("amy", backend="piper", tts={"audio_path": "absent.wav"})

    spoken = speak(server, model)

    assert spoken.content == b"RIFF speech"
    assert "ignored_key" in spoken.headers["x-podium-warnings"]


def test_doctor_finds_a_voice_that_is_missing(tmp_path):
    program, folder = install_backend(tmp_path / "backend"), tmp_path / "models"
    folder.mkdir()
    (tmp_path / "anna.wav").write_bytes(b"RIFF")
    for name, path in {"lost": "bo.wav", "out": tmp_path / "anna.wav"}.items():
        text = f"name: {name}\nbackend: vall-e-x\nvall-e:\n  audio_path: {path}\n"
        (folder / f"{name}.yaml").write_text(text)
    flags = ["--models-path", folder, "--external-grpc-backends", f"vall-e-x:{program}"]

    findings = json.loads(podium("doctor", "--json", "--no-load", *flags).stdout)["findings"]

    assert [(found["model"], found["code"], found["line"]) for found in findings] == [
        ("lost", "missing_file", 4),
    ]
