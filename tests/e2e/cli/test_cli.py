"""The `podium` command as people run it."""

import os
import shutil
import site
import subprocess
import sys
from pathlib import Path
from platform import machine

import pytest

from orchestrator.web import STATIC
from tests.support.models.puppet import write_puppet
from tests.support.server import podium, running_server

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
# Port 0 can be listened on but never reached, so a command given this runs by itself.
NO_SERVER = ("--address", "127.0.0.1:0")


def test_run_serves_a_gguf_file_from_anywhere(tmp_path):
    file = write_puppet(tmp_path / "my model.gguf", ["Hi"])

    with running_server(tmp_path / "absent", file) as server:
        assert [model.id for model in server.openai.models.list()] == ["my model.gguf"]
        assert server.chat("my model").text == "Hi"
        address = server.url.removeprefix("http://")
        assert podium("chat", "my model", "--address", address, input="Hello").stdout == "Hi\n"


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["run", "smollm2-36m"], "Did you mean smollm2-360m"),
        (["run", "nowhere/x.gguf"], "There is no file nowhere/x.gguf"),
        (["run", "--address", "8080"], "HOST:PORT"),
        (["models", "install", "nothing"], "a model named 'nothing'"),
        (["models", "remove", "nothing"], "nothing"),
        (["chat", *NO_SERVER], "has no models"),
    ],
)
def test_a_mistake_gets_a_message_and_a_failing_status(tmp_path, arguments, says):
    result = podium(*arguments, cwd=tmp_path)

    assert result.returncode != 0
    assert says in result.stderr
    assert "Traceback" not in result.stderr


def test_a_busy_port_is_named(server, tmp_path):
    result = podium("run", "--address", server.url.removeprefix("http://"), cwd=tmp_path)

    assert result.returncode == 1
    assert "Choose another with --address" in result.stderr


@pytest.mark.parametrize("variable", ["PODIUM_MODELS_PATH", "LOCALAI_MODELS_PATH"])
def test_list_shows_the_folder_and_the_gallery(tmp_path, variable):
    write_puppet(tmp_path / "[red]mine.gguf", ["Hi"])

    result = podium("models", "list", env=os.environ | {variable: str(tmp_path)})

    rows = [line.split()[:2] for line in result.stdout.splitlines()]
    assert ["[red]mine.gguf", "installed"] in rows
    assert ["smollm2-360m", "available"] in rows


def test_chat_works_by_itself_and_keeps_escapes_off_the_terminal(tmp_path):
    file = write_puppet(tmp_path / "puppet.gguf", ["Hi", " \x1b[2J"])

    result = podium("chat", file, *NO_SERVER, input="One\nTwo\n", cwd=tmp_path)

    assert (result.returncode, result.stdout) == (0, "Hi \\x1b[2J\n" * 2)


def test_chat_uses_the_running_server_and_remembers_until_cleared(tmp_path):
    with running_server(tmp_path, "--debug") as server:
        model = server.add_puppet(["Hi"], {"template": {"chat": "{{.Input}}!"}})
        address = server.url.removeprefix("http://")

        podium("chat", model, "--address", address, "--system", "S", input="A\nB\n/clear\nC\n")

    prompts = [line.split(": ")[-1] for line in server.log.splitlines() if "after templ" in line]
    assert prompts == [r"'S\nA!'", r"'S\nA\nHi\nB!'", r"'S\nC!'"]


def test_a_model_is_installed_served_and_removed(tmp_path):
    with running_server(tmp_path, "smollm2-135m") as server:
        assert "100%" in server.log
        assert server.complete("smollm2-135m", "1, 2, 3,", max_tokens=2, temperature=0).text == " 4"

    assert (
        "already" in podium("models", "install", "smollm2-135m", "--models-path", tmp_path).stderr
    )
    assert podium("models", "remove", "smollm2-135m", "--models-path", tmp_path).returncode == 0
    assert list(tmp_path.iterdir()) == []


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("compilers", "kernels"),
    [({}, "Podium's, for AVX"), ({"CC": "absent", "CXX": "absent"}, "Podium's were not built")],
    ids=["with a compiler", "with none"],
)
def test_a_wheel_gives_the_same_command_outside_the_checkout(tmp_path, compilers, kernels):
    source, venv, models = tmp_path / "source", tmp_path / "venv", tmp_path / "models"

    def left_out(folder, names):
        patterns = (".*", "build", "models", "*.egg-info") if folder == str(ROOT) else ("*.so",)
        return shutil.ignore_patterns(*patterns)(folder, names)

    shutil.copytree(ROOT, source, ignore=left_out)
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    install = [venv / "bin/pip", "install", "--quiet", "--no-deps", source]
    subprocess.run(install, env=os.environ | compilers, check=True)
    shutil.rmtree(source)
    # A plain path lends the dependencies but not the editable install, which needs its own .pth.
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(site.getsitepackages()[0])
    models.mkdir()

    with running_server(models, command=[venv / "bin/podium"], cwd=tmp_path) as server:
        assert server.chat(server.add_puppet(["Hi"])).text == "Hi"
        for file in STATIC.glob("*/*"):  # the libraries and their licences too
            assert server.http.get(f"/web/{file.relative_to(STATIC)}").content == file.read_bytes()
        assert kernels in server.wait_for_log("CPU kernels: .*")[0] or machine() != "x86_64"
    listed = subprocess.check_output([venv / "bin/podium", "models", "list"], cwd=tmp_path)
    assert b"smollm2-360m" in listed
