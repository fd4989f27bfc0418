"""Text is UTF-8 whatever the locale, and a name that is not UTF-8 crashes nothing."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import typer

from orchestrator.cli.main import app
from scripts.cli_reference import commands_of
from tests.gallery.mock_hub import REPOSITORY, serving
from tests.gallery.sites import host, model, publish, tree
from tests.gallery.tiny_checkpoint import write_checkpoint
from tests.support import ollama_store
from tests.support.engine_rig import words
from tests.support.models.puppet import write_puppet
from tests.support.server import ASCII_LOCALE, CHAT, HELLO, podium, running_server
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

NAME, KEY, DESCRIPTION, ANSWER = "modèle-模型", "clé", "Très bien ✓", "Été 夏"
LATIN_1 = os.fsdecode("café".encode("latin-1"))
COMMANDS = dict(commands_of(typer.main.get_command(app), "podium"))
# What a command says when each of its arguments is NAME. Any other command gets an unknown flag
# too, and so only a usage error, since it might change this machine as `engine build` does.
SAYS = {
    "podium run": "Cannot listen",
    "podium worker": "--worker-token",
    "podium cancel": NAME,
    "podium stop": NAME,
    "podium models install": NAME,
    "podium models resume": NAME,
    "podium models discard": NAME,
    "podium chat": ANSWER,
    "podium ps": NAME,
    "podium explain": "caché",
    "podium doctor": NAME,
    "podium models list": DESCRIPTION,
    "podium models search": DESCRIPTION,
    "podium models show": DESCRIPTION,
    "podium models remove": f"{NAME}.gguf",
}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """A server under an ASCII locale, each of whose folders has an accent."""
    home = tmp_path_factory.mktemp("locale").parent / "é"
    folder, cache, store = home / "modèles", home / "caché", home / ".ollama/models"
    folder.mkdir(parents=True)
    puppet = write_puppet(home / "puppet.gguf", [ANSWER]).read_bytes()
    ollama_store.add_model(store, "stored:latest", model=puppet)
    with serving({}) as site:
        file = host(site, "puppet.gguf", puppet) | {"filename": f"{NAME}.gguf"}
        publish(site, model(NAME, file, description=DESCRIPTION) | {"description": DESCRIPTION})
        env = os.environ | ASCII_LOCALE
        env |= {name: str(home) for name in ("HOME", "TMPDIR", "XDG_CACHE_HOME")}
        env |= {
            "PYTHONIOENCODING": "ascii",
            "HF_ENDPOINT": site.url,
            "OLLAMA_MODELS": str(store),
            "PODIUM_API_KEY": KEY,
            "PODIUM_GALLERIES": json.dumps([{"name": "équipe", "url": f"{site.url}/index.yaml"}]),
            "PODIUM_MODELS_PATH": str(folder),
        }
        flags = [NAME, "--ollama", "--prompt-cache", cache, "--debug"]
        with running_server(folder, *flags, env=env) as server:
            server.http.headers = {b"authorization": f"Bearer {KEY}".encode()}
            env["PODIUM_ADDRESS"] = server.url.removeprefix("http://")
            yield SimpleNamespace(server=server, env=env, home=home, cache=cache, site=site)


@pytest.fixture
def installed(service):
    if not (service.server.folder / f"{NAME}.yaml").exists():
        assert podium("models", "install", NAME, env=service.env).returncode == 0
    assert service.server.chat(NAME).text == ANSWER


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_takes_and_prints_accents(service, command):
    arguments = [NAME for one in COMMANDS[command].params if one.param_type_name == "argument"]
    if command not in SAYS:
        arguments.append(f"--{NAME}")

    result = podium(*command.split()[1:], *arguments, env=service.env, input=f"{DESCRIPTION}\n")

    output = result.stdout + result.stderr
    assert [sign for sign in ("Traceback", "\\xe8", "\\u") if sign in output] == [], output
    assert SAYS.get(command, f"--{NAME}") in output
    if command == "podium models remove":
        assert tree(service.server.folder) == []


@pytest.mark.usefixtures("installed")
def test_the_server_answers_logs_and_caches(service):
    server = service.server

    assert server.chat("stored").text == ANSWER
    server.chat(NAME, [{"role": "user", "content": words(300)}])

    eventually(lambda: list(service.cache.rglob("*.kv")))
    server.wait_for_log(f"Models: {NAME}")
    assert server.workers()[0].cmdline()[-1].startswith(str(service.home))


@pytest.mark.usefixtures("installed")
def test_json_reads_back_equal(service):
    result = podium("explain", NAME, DESCRIPTION, "--completion", "--json", env=service.env)

    assert json.loads(result.stdout)["prompt"] == DESCRIPTION


def test_the_importer_writes_a_file_with_accents(service):
    checkpoint = write_checkpoint(service.home / "checkpoint")
    service.site.files |= {path.name: path.read_bytes() for path in checkpoint.iterdir()}
    folder = service.home / "importé"

    arguments = [REPOSITORY, "--name", NAME, "--models-path", folder]
    result = podium("models", "install", *arguments, env=service.env)

    assert result.returncode == 0, result.stderr
    assert [file.read_bytes()[:4] for file in folder.rglob("*.gguf")] == [b"GGUF"]


@pytest.mark.usefixtures("installed")
def test_an_agent_gets_its_arguments_and_the_locale_as_they_were(service):
    agent = service.home / "claude"
    agent.write_text('#!/bin/sh\necho "$@"\nexport -p\n')
    agent.chmod(0o755)
    env = service.env | {"PATH": str(service.home)}

    output = podium("launch", "claude", NAME, "--", DESCRIPTION, env=env).stdout

    assert output.splitlines()[0].endswith(DESCRIPTION)
    plain = output.replace("'", "").replace('"', "")
    assert "PYTHONUTF8=0\n" in plain
    assert "PYTHONIOENCODING=ascii\n" in plain


def test_a_program_that_imports_the_app_runs_once(service):
    program = "print('once', flush=True); from orchestrator.cli.main import app; app()"
    command = [sys.executable, "-c", program, "models", "search", "bien"]

    result = subprocess.run(command, env=service.env, capture_output=True, encoding="utf-8")

    assert result.stdout.count("once") == 1
    assert DESCRIPTION in result.stdout


def test_names_that_are_not_utf8_are_shown_as_escapes(tmp_path):
    temporary = tmp_path.parent / LATIN_1
    try:
        temporary.mkdir()
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    write_puppet(tmp_path / "puppet.gguf", [ANSWER])
    (loose := temporary / "loose.gguf").symlink_to(tmp_path / "puppet.gguf")
    (tmp_path / f".install-{LATIN_1}").mkdir()
    for file, text in {
        f"{LATIN_1}.yaml": "name: named\nmisspelt: 1\nparameters: {model: puppet.gguf}",
        f"{LATIN_1}-nameless.yaml": "parameters: {model: puppet.gguf}",
        f"{LATIN_1}-broken.yaml": "[",
        f"{LATIN_1}.gguf": "",
        f"._gallery_{LATIN_1}.yaml": "name: other",
    }.items():
        (tmp_path / file).write_text(text)
    env = os.environ | {"TMPDIR": str(temporary), "PODIUM_MODELS_PATH": str(tmp_path)}

    with running_server(tmp_path, env=env) as server:
        for path, methods in server.http.get("/openapi.json").json()["paths"].items():
            if "get" in methods and "{" not in path:
                assert server.http.get(path, params={"model": "named"}).status_code != 500, path
        answer = server.chat("named")
        server.explain("named", messages=HELLO)
        report = server.whole("/v1/backend/doctor", model="named")
        unknown = server.refusal(CHAT, 404, model="unknown", messages=HELLO)
        server.wait_for_log(r"'caf\\udce9-nameless' is not valid UTF-8. Rename")

    assert answer.text == ANSWER
    assert r"caf\udce9.yaml:2" in answer.warnings[0]["message"]
    assert report["findings"][0]["file"].endswith(r"caf\udce9.yaml")
    assert r"caf\udce9-broken.yaml" in unknown["message"]
    assert "named" in podium("models", "list", env=env).stdout
    for arguments in (
        ["run", loose],
        ["run", "--prompt-cache", temporary],
        ["models", "install", f"http://127.0.0.1:1/{LATIN_1}.gguf"],
        ["models", "install", "http://127.0.0.1:1/a.gguf", "--name", LATIN_1],
    ):
        refused = podium(*arguments, env=env, timeout=60)
        assert (refused.returncode, "UTF-8" in refused.stderr) == (1, True), refused.stderr
        assert "Traceback" not in refused.stderr
