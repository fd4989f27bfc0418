"""Ollama's clients pull from a registry on loopback, and list a store's models."""

import hashlib
import json
import os
from datetime import datetime

import ollama
import pytest

from gallery.ollama.registry import MIRROR_VARIABLE
from tests.support.models.puppet import write_puppet
from tests.support.ollama import frames, listed, refusal
from tests.support.ollama_store import add_model, digest_of, serving_registry
from tests.support.server import running_server

pytestmark = pytest.mark.slow

PULL = "/api/pull"
LABELS = {"model_family": "llama", "model_type": "8.0B", "file_type": "Q4_K_M"}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with serving_registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def server(tmp_path_factory, registry, store):
    flags = ("--ollama-store", store, "--threads", "1", "--allowed-download-hosts", "localhost")
    env = os.environ | {MIRROR_VARIABLE: registry.url}
    with running_server(tmp_path_factory.mktemp("models"), *flags, env=env) as server:
        yield server


def weights(folder, text):
    return write_puppet(folder / "puppet.gguf", [text]).read_bytes()


def test_a_pull_reports_each_file_by_its_digest(server, registry, tmp_path):
    add_model(registry.root, "told:1b", model=(content := weights(tmp_path, "Told.")))
    digest = digest_of(content)

    first, *downloads, verifying, writing, last = frames(server, PULL, name="told:1b")

    assert [one["status"] for one in (first, verifying, writing)] == [
        "pulling manifest",
        "verifying sha256 digest",
        "writing manifest",
    ]
    size = {"total": len(content), "completed": len(content)}
    assert downloads[-1] == {"status": f"pulling {digest[7:19]}", "digest": digest, **size}
    assert last == server.whole(PULL, model="told:1b", stream=False) == {"status": "success"}


def test_an_unknown_name_ends_the_stream_with_an_error(server):
    first, last = frames(server, PULL, model="absent")

    assert first == {"status": "pulling manifest"}
    assert last["error"].endswith("file does not exist")
    assert "not found" in refusal(server, PULL, 404, model="absent", stream=False)


def test_the_command_pulls_and_run_pulls_what_is_missing(ollama_command, registry, tmp_path):
    for name in ("pulled", "missing"):
        add_model(registry.root, f"{name}:latest", model=weights(tmp_path, f"I was {name}."))

    ollama_command("pull", "pulled")

    assert "pulled:latest" in ollama_command("list")
    assert ollama_command("run", "missing", "Hi") == "I was missing."
    assert "file does not exist" in ollama_command("pull", "absent", fails=True)


def test_the_python_client_pulls_creates_copies_and_deletes(server, registry, tmp_path):
    add_model(registry.root, "base:latest", model=weights(tmp_path, "Base."))
    file = write_puppet(tmp_path / "own.gguf", ["Own."])

    with ollama.Client(server.url) as client:
        statuses = [
            client.pull("base", insecure=True),
            client.create("derived", from_="base", system="Be brief."),
            client.create("own", files={file.name: client.create_blob(file)}),
            client.copy("derived", "twin"),
            client.delete("derived"),
        ]

        assert {one.status for one in statuses} == {"success"}
        assert [client.generate(name, "Hi").response for name in ("twin", "own")] == [
            "Base.",
            "Own.",
        ]


def test_a_stores_model_is_listed_as_ollama_lists_it(server, store, ollama_command, tmp_path):
    layers = {"model": weights(tmp_path, "Stored."), "template": "{{ .Prompt }}!", "license": "MIT"}
    path = add_model(store, "stored:8b", config=LABELS, **layers)
    manifest = json.loads(path.read_text())
    os.utime(path, (10**9, 10**9))

    entry = listed(server)["stored:8b"]

    assert entry["digest"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert entry["size"] == sum(one["size"] for one in (manifest["config"], *manifest["layers"]))
    assert datetime.fromisoformat(entry["modified_at"]).timestamp() == 10**9
    assert {"8.0B", "Q4_K_M", "llama"} <= set(map(str, entry["details"].values()))
    assert ollama_command("show", "--template", "stored:8b") == "{{ .Prompt }}!"
    assert "never changes" in ollama_command("rm", "stored:8b", fails=True)
    assert ollama_command("run", "Stored:8B", "Hi") == "Stored."
