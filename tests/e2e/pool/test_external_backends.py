"""Backends that speak LocalAI's protocol, as a program and at an address."""

import base64
import json
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.server import CHAT, COMPLETIONS, HELLO, podium, running_server
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

BACKEND = Path(__file__).parents[2] / "support" / "localai_backend.py"
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}


def install_backend(folder):
    folder.mkdir(parents=True)
    program = folder / "run.sh"
    program.write_text(f'#!/bin/sh\n"{sys.executable}" -P "{BACKEND}" "$@"\n')
    program.chmod(0o755)
    return program


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("external")
    (root / "models").mkdir()
    program = install_backend(root / "vllm")
    with running_server(root / "models", "--external-grpc-backends", f"vllm:{program}") as server:
        yield server


@pytest.fixture(scope="module")
def talker(server):
    config = {"stopwords": ["\nUser:"], "cutstrings": [r" \[\d\]"], "max_model_len": 999}
    return server.add_model("talker", backend="vllm", engine_args={"a": 1}, **config)


def calls(folder, method):
    lines = (folder / "calls.jsonl").read_text().splitlines()
    return [call for call in map(json.loads, lines) if call["method"] == method]


def last_call(server, method):
    return calls(server.folder.parent / "vllm", method)[-1]


def test_our_stops_and_cuts_apply_and_the_yaml_reaches_the_backend(server, talker):
    answer = server.chat(talker, chat_template_kwargs={"enable_thinking": False})

    assert (answer.text, answer.finish_reason) == ("Hello wörld", "stop")
    assert answer.warning_codes == ["usage_unknown"]  # it was cut off before its counts
    loaded, asked = last_call(server, "LoadModel"), last_call(server, "PredictStream")
    assert (loaded["1"], loaded["54"], loaded["73"]) == (["talker"], [999], ['{"a": 1}'])
    assert (loaded["21"], loaded["59"]) == ([str(server.folder / "talker")], [str(server.folder)])
    assert (asked["13"], asked["43"], "1" in asked) == (["\nUser:"], [1], False)
    assert "Hello" in asked["44"][0]
    assert "enable_thinking" in str(asked["52"])
    assert asked["5"] == [1]  # top_k, as backends take a temperature of 0 for none


def test_the_backend_gets_the_path_of_the_projector(server):
    server.chat(server.add_model("talker", backend="vllm", mmproj="eyes.gguf"))

    assert last_call(server, "LoadModel")["41"] == [str(server.folder / "eyes.gguf")]


def test_the_backends_own_tokenizer_answers(server, talker):
    assert server.whole("/v1/tokenize", model=talker, content="Hi") == {"tokens": [72, 105]}
    assert server.post("/v1/detokenize", model=talker, tokens=[72]).status_code == 400


def test_the_backends_counts_are_the_usage_and_a_limit_is_a_length(server, talker):
    answer = server.complete(talker, "Say", max_tokens=2)

    assert (answer.text, answer.finish_reason) == ("Hello", "length")
    assert (answer.prompt_tokens, answer.completion_tokens, answer.warnings) == (7, 2, [])
    assert last_call(server, "PredictStream")["1"] == ["Say"]


@pytest.mark.parametrize(
    ("context_size", "reason", "codes"), [(14, "length", ["context_full"]), (99, "stop", [])]
)
def test_the_backends_counts_show_a_full_context(server, context_size, reason, codes):
    answer = server.chat(server.add_model("talker", backend="vllm", context_size=context_size))

    assert answer.prompt_tokens + answer.completion_tokens == 14
    assert (answer.finish_reason, answer.warning_codes) == (reason, codes)


def test_calls_that_the_backend_parsed_are_calls(server, talker):
    answer = server.chat(talker, tools=[WEATHER])

    assert (answer.text, answer.calls) == ("", [("weather", '{"city": "Oslo"}')])
    assert (answer.finish_reason, answer.completion_tokens) == ("tool_calls", 9)
    assert json.loads(last_call(server, "Predict")["48"][0])[0]["function"]["name"] == "weather"


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "json_object"}},
        {"tools": [WEATHER], "tool_choice": "required"},
        {"logprobs": True},
    ],
)
def test_what_the_backend_cannot_enforce_is_refused(server, talker, fields):
    error = server.refusal(CHAT, 400, model=talker, messages=HELLO, **fields)

    assert "The backend of" in error["message"]


def test_the_yamls_grammars_are_not_taken_to_hold_a_reply(server):
    template = {"chat": "{{.Input}}", "function": "{{toJson .Functions}} {{.Input}}"}
    config = {"template": template, "stopwords": ["."], "grammar": 'root ::= "x"'}

    answer = server.chat(server.add_model("free", backend="vllm", **config), tools=[WEATHER])

    assert (answer.text, answer.calls) == ("I am free", [])
    assert [code for code in answer.warning_codes if code != "usage_unknown"] == ["ignored_key"]


def test_embeddings_rerank_speech_and_images_pass_through(server, talker):
    client = server.openai

    vector = client.embeddings.create(model=talker, input="a").data[0].embedding
    ranking = server.whole("/v1/rerank", model=talker, query="q", documents=["a", "b"])
    heard = client.audio.transcriptions.create(model=talker, file=b"12345", response_format="srt")
    spoken = client.audio.speech.create(model=talker, input="Hi", voice="a", response_format="wav")
    drawn = client.images.generate(model=talker, prompt="a", response_format="b64_json")

    assert vector == pytest.approx([0.6, 0.8])
    assert [(one["index"], one["relevance_score"]) for one in ranking["results"]] == [
        (1, 0.75),
        (0, 0.25),
    ]
    assert "00:00:00,000 --> 00:00:01,500\n5 bytes" in heard
    assert spoken.content == b"RIFF speech"
    assert base64.b64decode(drawn.data[0].b64_json).endswith(b"picture")
    assert not Path(last_call(server, "TTS")["3"][0]).parent.exists()


def test_a_go_template_is_ours_to_render_and_parsed_reasoning_is_reasoning(server):
    model = server.add_model("thinker", backend="vllm", template={"chat": "Q: {{.Input}}\nA:"})

    answer = server.chat(model)

    assert (answer.reasoning, answer.text) == ("Hmm.", "I am thinker.")
    assert (answer.finish_reason, answer.prompt_tokens, answer.warnings) == ("stop", 7, [])
    assert last_call(server, "PredictStream")["1"] == ["Q: Hello\nA:"]


def test_a_stop_cancels_the_backends_work(server):
    model = server.add_model("endless", backend="vllm")

    assert server.complete(model, "x", stop=" STOP").text == "Hello"
    eventually(lambda: len(calls(server.folder.parent / "vllm", "cancelled")) == 2)


def test_it_joins_greedy_loading_and_its_refusal_is_among_the_causes(server):
    assert server.complete(server.add_model("greedy"), "x").text == "I am greedy."

    response = server.post(COMPLETIONS, model=server.add_model("absent"), prompt="x")

    assert "- vllm: no such weights" in response.json()["error"]["message"]


def test_a_backend_that_dies_mid_reply_is_an_error_and_never_a_stop(server):
    response = server.post(COMPLETIONS, model=server.add_model("dying", backend="vllm"), prompt="x")

    assert (response.status_code, response.json()["error"]["code"]) == (500, "worker_failed")


def test_an_installed_backend_runs_by_its_alias_and_ends_with_the_controller(tmp_path):
    program = install_backend(tmp_path / "backends" / "cpu-mlx")
    program.with_name("metadata.json").write_text('{"alias": "mlx"}')
    with running_server(tmp_path, "--backends-path", tmp_path / "backends") as server:
        assert server.complete(server.add_model("m", backend="mlx"), "x").text == "I am m."
        family = psutil.Process(server.process.pid).children(recursive=True)

        server.process.send_signal(signal.SIGKILL)

        _, alive = psutil.wait_procs(family, timeout=5)
        assert [one for one in alive if one.status() != psutil.STATUS_ZOMBIE] == []


def test_a_backend_at_an_address_holds_one_model_at_a_time(tmp_path):
    command = [sys.executable, "-P", BACKEND, "--addr", "127.0.0.1:0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as backend:
        try:
            attachment = f"box:127.0.0.1:{int(backend.stdout.readline())}"
            with running_server(tmp_path, "--external-grpc-backends", attachment) as server:
                one = server.add_model("one", backend="box", tts={"audio_path": "/its/own.wav"})
                two = server.add_model("two", backend="box", tts={"audio_path": "own.wav"})

                texts = [server.complete(model, "x").text for model in (one, two, one)]
        finally:
            backend.kill()

    assert texts == ["I am one.", "I am two.", "I am one."]
    voices = [call["38"][0] for call in calls(tmp_path, "LoadModel")]
    assert voices == ["/its/own.wav", "own.wav", "/its/own.wav"]  # only its machine has them


def test_doctor_knows_attached_backends_and_loads_nothing_on_a_shared_one(tmp_path):
    program = install_backend(tmp_path / "vllm")
    config = tmp_path / "elsewhere.yaml"
    config.write_text(
        "- {name: fine, backend: vllm, known_usecases: [chat], engine_args: {a: 1}}\n"
        "- {name: talker, backend: vllm, known_usecases: [chat], stopwords: [Hel]}\n"
        "- {name: absent, backend: vllm}\n"
        "- {name: voice, backend: vllm}\n"
        "- {name: hub, backend: vllm, max_model_len: 9, parameters: {model: owner/repo}}\n"
        "- {name: shared, backend: box, known_usecases: [chat], tts: {audio_path: /its.wav}}\n"
        "- {name: other, backend: mlx, parameters: {model: owner/repo}}\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as box:
        attached = f"vllm:{program},box:127.0.0.1:{box.getsockname()[1]}"
        flags = ["--config-file", config, "--external-grpc-backends", attached]

        report = json.loads(podium("doctor", "--json", *flags, cwd=tmp_path).stdout)

        assert select.select([box], [], [], 0)[0] == []  # nothing has called
    assert [(found["model"], found["code"]) for found in report["findings"]] == [
        ("talker", "empty_reply"),
        ("absent", "model_load_failed"),
        ("other", "unknown_backend"),
    ]
    unchecked = {model["name"]: model["unchecked"] for model in report["models"]}
    assert unchecked["fine"] is None
    assert "known_usecases" in unchecked["voice"]
    assert "box is serving" in unchecked["shared"]
    loaded = [call["1"][0] for call in calls(program.parent, "LoadModel")]
    assert sorted(loaded) == ["absent", "fine", "talker", "voice"]


def test_a_wrong_attachment_stops_the_start_with_the_right_form(tmp_path):
    finished = podium("run", "--external-grpc-backends", f"vllm:{tmp_path}/absent.sh")

    assert finished.returncode == 1
    assert "NAME:HOST:PORT" in finished.stderr


def looking(text="What?"):
    image = {"type": "image_url", "image_url": "data:image/png;base64,Q2F0"}
    return [{"role": "user", "content": [{"type": "text", "text": text}, image]}]


@pytest.mark.parametrize(
    ("config", "prompt"),
    [
        ({"known_usecases": ["chat", "vision"]}, None),
        (
            {"known_input_modalities": ["image"], "template": {"chat": "{{.Input}}!"}},
            ["<__media__>What?!"],
        ),
        (
            {
                "template": {
                    "chat": "{{.Input}}!",
                    "multimodal": "{{range .Images}}<|image_{{add1 .ID}}|>{{end}}\n{{.Text}}",
                }
            },
            ["<|image_1|>\nWhat?!"],
        ),
    ],
)
def test_a_backend_whose_yaml_says_that_it_sees_gets_the_picture(server, config, prompt):
    answer = server.chat(server.add_model("seer", backend="vllm", **config), looking())

    asked = last_call(server, "PredictStream")
    assert (asked["42"], asked.get("1"), answer.warnings) == (["Q2F0"], prompt, [])
    assert prompt or asked["44"][0].endswith("What?")


def test_a_picture_that_a_backend_would_miss_or_misplace_is_refused(server, talker):
    seer = server.add_model(
        "seer", backend="vllm", known_usecases=["vision"], template={"chat": "{{.Input}}"}
    )

    assert "cannot see" in server.refusal(CHAT, 400, model=talker, messages=looking())["message"]
    typed = server.refusal(CHAT, 400, model=seer, messages=looking("<__media__>"))
    assert "<__media__>" in typed["message"]
