"""Ollama's own command, as a client of the test's server, with an empty home."""

import json
import re
import subprocess

import pytest

from tests.clients.agent import THOUGHT
from tests.support.models.puppet import write_puppet
from tests.support.models.tiny_bert import WIDTH, write_tiny_bert
from tests.support.programs import program

pytestmark = pytest.mark.slow

COUNTED = "One, two, three."
ESCAPES = re.compile(r"\x1b\[[\d;?]*[a-zA-Z]")


@pytest.fixture
def ollama(server, tmp_path):
    environment = {"HOME": str(tmp_path), "OLLAMA_HOST": server.url, "OLLAMA_NO_CLOUD": "1"}

    def run(*arguments, fails=False):
        ended = subprocess.run(
            [program("ollama"), *map(str, arguments)],
            env=environment,
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        assert bool(ended.returncode) == fails, ended.stderr
        return ESCAPES.sub("", ended.stderr if fails else ended.stdout).strip()

    return run


def row_of(table, name):
    return next((line for line in table.splitlines() if line.startswith(f"{name}:latest ")), None)


def test_list_and_show(ollama, talker):
    shown = " ".join(ollama("show", talker).split())

    assert re.search(r" [0-9a-f]{12} +[\d.]+ [KM]B ", row_of(ollama("list"), talker))
    assert "architecture llama" in shown
    assert "context length 32768" in shown
    assert "Capabilities completion tools" in shown
    assert ollama("show", "--parameters", talker).split() == ["num_ctx", "512", "temperature", "0"]
    assert "not found" in ollama("show", "absent", fails=True)


def test_run_ps_and_stop(ollama, server):
    model = server.add_puppet(["One", ", two", ", three."], {"context_size": 512})

    assert ollama("run", model, "--keepalive", "90m", "Count") == COUNTED
    assert re.search(r"100% CPU +512 +About an hour from now", row_of(ollama("ps"), model))
    ollama("stop", model)
    assert row_of(ollama("ps"), model) is None


def test_run_thinks_and_embeds(ollama, server, agent):
    embedder = server.add_model(write_tiny_bert(server.folder / "commands-bert.gguf").name)

    assert THOUGHT in ollama("run", agent, "Weather?")
    assert THOUGHT not in ollama("run", agent, "--hidethinking", "Weather?")
    assert len(json.loads(ollama("run", embedder, "a"))) == WIDTH


def test_create_cp_and_rm(ollama, tmp_path):
    write_puppet(tmp_path / "counter.gguf", ["One", ", two", ", three."])
    lines = ["FROM ./counter.gguf", 'SYSTEM """Be', 'brief."""', "PARAMETER temperature 0"]
    (tmp_path / "Modelfile").write_text("\n".join([*lines, 'PARAMETER stop ", three"']))

    ollama("create", "counter")
    ollama("cp", "counter", "me/copied")
    (tmp_path / "Shown").write_text(ollama("show", "--modelfile", "counter"))
    ollama("create", "again", "--file", "Shown")
    ollama("rm", "counter")

    assert row_of(ollama("list"), "counter") is None
    for name in ("me/copied", "again"):
        assert ollama("run", name, "Count") == "One, two"
        assert ollama("show", "--system", name) == "Be\nbrief."
    assert "not found" in ollama("rm", "counter", fails=True)
