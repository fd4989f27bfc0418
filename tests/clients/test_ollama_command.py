"""Ollama's own command, as a client of the test's server, with an empty home."""

import json
import re

import pytest

from tests.clients.agent import THOUGHT
from tests.support.models.puppet import write_puppet
from tests.support.models.tiny_bert import WIDTH, write_tiny_bert

pytestmark = pytest.mark.slow

COUNTED = "One, two, three."


def row_of(table, name):
    return next((line for line in table.splitlines() if line.startswith(f"{name}:latest ")), None)


def test_list_and_show(ollama_command, talker):
    shown = " ".join(ollama_command("show", talker).split())

    assert re.search(r" [0-9a-f]{12} +[\d.]+ [KM]B ", row_of(ollama_command("list"), talker))
    assert "architecture llama" in shown
    assert "context length 32768" in shown
    assert "Capabilities completion tools" in shown
    assert ollama_command("show", "--parameters", talker).split() == [
        "num_ctx",
        "512",
        "temperature",
        "0",
    ]
    assert "not found" in ollama_command("show", "absent", fails=True)


def test_run_ps_and_stop(ollama_command, server):
    model = server.add_puppet(["One", ", two", ", three."], {"context_size": 512})

    assert ollama_command("run", model, "--keepalive", "90m", "Count") == COUNTED
    assert re.search(r"100% CPU +512 +About an hour from now", row_of(ollama_command("ps"), model))
    ollama_command("stop", model)
    assert row_of(ollama_command("ps"), model) is None


def test_run_thinks_and_embeds(ollama_command, server, agent):
    embedder = server.add_model(write_tiny_bert(server.folder / "commands-bert.gguf").name)

    assert THOUGHT in ollama_command("run", agent, "Weather?")
    assert THOUGHT not in ollama_command("run", agent, "--hidethinking", "Weather?")
    assert len(json.loads(ollama_command("run", embedder, "a"))) == WIDTH


def test_create_cp_and_rm(ollama_command, tmp_path):
    write_puppet(tmp_path / "counter.gguf", ["One", ", two", ", three."])
    lines = ["FROM ./counter.gguf", 'SYSTEM """Be', 'brief."""', "PARAMETER temperature 0"]
    (tmp_path / "Modelfile").write_text("\n".join([*lines, 'PARAMETER stop ", three"']))

    ollama_command("create", "counter")
    ollama_command("cp", "counter", "me/copied")
    (tmp_path / "Shown").write_text(ollama_command("show", "--modelfile", "counter"))
    ollama_command("create", "again", "--file", "Shown")
    ollama_command("rm", "counter")

    assert row_of(ollama_command("list"), "counter") is None
    for name in ("me/copied", "again"):
        assert ollama_command("run", name, "Count") == "One, two"
        assert ollama_command("show", "--system", name) == "Be\nbrief."
    assert "not found" in ollama_command("rm", "counter", fails=True)
