"""`podium run --ollama`, on a store that it may only read."""

import base64
import json
import os

import pytest
import typer

from orchestrator.cli.flags.common import Address
from orchestrator.cli.flags.ollama import AT_ONCE_SECONDS, OllamaFlags
from tests.support.models.projector import picture, write_projector
from tests.support.models.puppet import byte_vocab
from tests.support.models.random_model import (
    TRAINED_CONTEXT,
    write_output_adapter,
    write_random_model,
)
from tests.support.ollama import chat, generate, listed, loaded
from tests.support.ollama_store import add_model, digest_of, read_only
from tests.support.server import HELLO, podium, running_server

TEMPLATE = "{{ range .Messages }}<{{ .Role }}>{{ .Content }}{{ end }}<assistant>"
STORED = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]


@pytest.mark.parametrize(
    ("text", "host", "port"),
    [
        ("", "127.0.0.1", 11434),
        (' "0.0.0.0" ', "0.0.0.0", 11434),
        (":1234", "", 1234),
        ("example.com:1234", "example.com", 1234),
        ("::1", "::1", 11434),
        ("[::1]:1234", "::1", 1234),
        ("http://localhost", "localhost", 80),
        ("https://localhost/prefix", "localhost", 443),
        ("http://127.0.0.1:1234/", "127.0.0.1", 1234),
    ],
)
def test_the_forms_of_the_host(monkeypatch, text, host, port):
    monkeypatch.setenv("OLLAMA_HOST", text)

    assert (OllamaFlags(True).address(), OllamaFlags().address()) == (Address(host, port), None)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("", 300), ("90", 90), ("'1h30m'", 5400), ("-1", 0), ("-1m", 0), ("0", AT_ONCE_SECONDS)],
)
def test_the_forms_of_keep_alive(monkeypatch, text, seconds):
    monkeypatch.setenv("OLLAMA_KEEP_ALIVE", text)

    assert OllamaFlags(True).idle_seconds() == seconds


def test_a_variable_that_is_wrong_stops_the_start(monkeypatch, capsys, tmp_path):
    for name, text in (("HOST", "a:99999"), ("KEEP_ALIVE", "1d"), ("MODELS", str(tmp_path))):
        monkeypatch.setenv(f"OLLAMA_{name}", text)
    flags = OllamaFlags(True)

    for read, words in (
        (flags.address, "OLLAMA_HOST cannot be"),
        (flags.idle_seconds, "OLLAMA_KEEP_ALIVE cannot be"),
        (lambda: flags.stores(tmp_path), "never writes to"),
    ):
        with pytest.raises(typer.Exit):
            read()
        assert words in capsys.readouterr().err


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    files, root = tmp_path_factory.mktemp("files"), tmp_path_factory.mktemp("store")
    model = write_random_model(files / "model.gguf")
    boosts = [0] * len(byte_vocab().keys["tokens"])
    boosts[ord("x")], boosts[ord("y")] = 1e4, -1e4
    layers = {
        "model": model.read_bytes(),
        "template": TEMPLATE,
        "params": {"temperature": 0, "num_predict": 4, "stop": ["END"]},
    }
    add_model(root, "plain:latest", **layers, system="Be brief.", messages=STORED)
    add_model(
        root,
        "tuned:latest",
        **layers,
        adapter=write_output_adapter(files / "a", boosts).read_bytes(),
    )
    write_projector(files / "p", model)
    add_model(root, "sees:latest", **layers, projector=(files / "p").read_bytes())
    add_model(root, "long:latest", **layers | {"params": {"num_ctx": 4 * TRAINED_CONTEXT}})
    add_model(root, "muses:latest", **layers, config={"capabilities": ["thinking"]})
    add_model(root, "parsed:latest", **layers, config={"parser": "qwen3-thinking"})
    add_model(root, "big:cloud", config={"remote_host": "https://cloud.example"})
    with read_only(root):
        yield root


@pytest.fixture(scope="module")
def stand_in(store, tmp_path_factory):
    variables = {
        "OLLAMA_MODELS": str(store),
        "OLLAMA_ORIGINS": "chrome-extension://*,https://*.example.com",
        "OLLAMA_CONTEXT_LENGTH": "512",
        "OLLAMA_KEEP_ALIVE": "1h",
    }
    folder = tmp_path_factory.mktemp("models")
    with running_server(folder, "--ollama", "--threads", "1", env=os.environ | variables) as server:
        yield server


@pytest.mark.slow
def test_the_layers_shape_the_prompt_and_explain_names_them(stand_in, store):
    manifest = store / "manifests/registry.ollama.ai/library/plain/latest"
    explained = stand_in.explain("plain", messages=HELLO)
    sources = {name: setting["source"] for name, setting in explained["settings"].items()}

    assert explained["prompt"] == "<system>Be brief.<user>Q<assistant>A<user>Hello<assistant>"
    layers = {"template": "template", "system_message": "system", "messages": "messages"}
    for name, layer in (layers | {"temperature": "params", "backend": "model"}).items():
        assert sources[name] == f"the {layer} layer of {manifest}"
    assert explained["stop_sources"]["END"] == sources["temperature"]
    assert explained["settings"]["context_size"]["value"] == 512
    assert stand_in.chat("plain").text == chat(stand_in, "plain:latest")["message"]["content"]
    assert loaded(stand_in).keys() == {"plain:latest"}
    assert f"sha256:{listed(stand_in)['plain:latest']['digest']}" == digest_of(
        manifest.read_bytes()
    )
    assert stand_in.http.get("/v1/models/plain").json()["id"] == "plain:latest"


@pytest.mark.slow
def test_a_requests_system_message_replaces_the_layers(stand_in):
    body = {"model": "plain", "stream": False, "_debug_render_only": True}
    messages = [{"role": "system", "content": "Mine."}, *HELLO]
    replies = (
        stand_in.whole("/api/chat", **body, messages=messages),
        stand_in.whole("/api/generate", **body, prompt="Hello", system="Mine."),
    )

    assert [reply["_debug_info"]["rendered_template"] for reply in replies] == [
        "<user>Q<assistant>A<system>Mine.<user>Hello<assistant>",
        "<system>Mine.<user>Q<assistant>A<user>Hello<assistant>",
    ]


@pytest.mark.slow
def test_an_adapter_and_a_projector_take_effect(stand_in):
    assert set(generate(stand_in, "tuned")["response"]) <= {"x", "y"}
    images = [base64.b64encode(picture()).decode()]
    counts = [generate(stand_in, "sees", images=some)["prompt_eval_count"] for some in ([], images)]
    assert counts[1] > counts[0]


@pytest.mark.slow
def test_a_layers_context_ends_at_the_trained_size(stand_in):
    explained = stand_in.explain("long", messages=HELLO)

    assert explained["settings"]["context_size"]["value"] == TRAINED_CONTEXT


@pytest.mark.slow
def test_no_route_deletes_a_model_of_the_store(stand_in):
    refusal = stand_in.http.request("DELETE", "/api/delete", json={"model": "plain"})
    job = stand_in.whole("/models/delete/plain")["status"]

    assert (refusal.status_code, "never changes" in refusal.json()["error"]) == (400, True)
    stand_in.wait_for_log("Removing 'plain': .* never changes")
    assert "never changes" in stand_in.http.get(job).json()["error"]


@pytest.mark.slow
def test_a_config_may_declare_that_its_model_thinks(stand_in):
    thinkers = {name for name, one in listed(stand_in).items() if "thinking" in one["capabilities"]}

    assert thinkers == {"muses:latest", "parsed:latest"}


@pytest.mark.slow
def test_an_unknown_name_is_not_blamed_on_another_models_manifest(stand_in):
    response = stand_in.post("/api/show", model="absent")

    assert (response.status_code, "big:cloud" in response.text) == (404, False)


@pytest.mark.slow
def test_a_cloud_stub_is_refused_as_ollama_does_with_its_cloud_turned_off(stand_in):
    for path in ("/api/chat", "/api/generate", "/api/embed", "/api/show", "/v1/chat/completions"):
        response = stand_in.post(path, model="big:cloud", messages=HELLO, input="Hello")
        assert (path, response.status_code) == (path, 403)
        assert "Choose a tag that runs on your own machine" in response.text


@pytest.mark.slow
def test_an_app_in_a_container_may_name_its_host(stand_in):
    for host, status in (("host.docker.internal:11434", 200), ("other.example", 403)):
        assert stand_in.http.get("/api/version", headers={"Host": host}).status_code == status


@pytest.mark.slow
def test_origins(stand_in):
    def answer(origin):
        response = stand_in.http.get("/api/tags", headers={"Origin": origin})
        return response.status_code, response.headers.get("access-control-allow-origin")

    for origin in (
        "chrome-extension://a",
        "https://a.example.com",
        "app://x",
        "http://localhost:3",
    ):
        assert answer(origin) == (200, origin)
    for origin in ("https://a.example.com.other.example", "http://localhost.other.example"):
        assert answer(origin) == (403, None)


@pytest.mark.slow
def test_the_commands_know_the_store(store, tmp_path):
    flags = ("--ollama-store", store, "--models-path", tmp_path / "models")
    (tmp_path / "Modelfile.tutor").write_text("FROM plain\nSYSTEM Teach.")

    assert (
        "serves it as tutor."
        in podium("models", "install", tmp_path / "Modelfile.tutor", *flags).stderr
    )
    assert "never changes" in podium("models", "remove", "plain", *flags).stderr
    report = json.loads(podium("doctor", "--no-load", "--json", *flags).stdout)
    assert [(one["model"], one["code"]) for one in report["findings"]] == [
        ("big:cloud", "broken_manifest")
    ]
    assert {"plain:latest", "tutor"} < {model["name"] for model in report["models"]}
