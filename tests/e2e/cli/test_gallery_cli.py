"""`podium models` against a gallery that a team hosts."""

import os
import subprocess
import sys

import pytest

from tests.gallery.mock_hub import serving
from tests.gallery.sites import host, model, publish, tree
from tests.support.models.puppet import write_puppet
from tests.support.server import running_server

pytestmark = pytest.mark.slow


def test_a_model_is_found_shown_installed_and_removed(tmp_path):
    folder = tmp_path / "models"
    with serving({}) as site:
        zebra = model("zebra", host(site, "z.gguf")) | {"description": "Stripes \x1b[2J"}
        publish(site, zebra, model("zebra-vllm", host(site, "v.gguf"), backend="vllm"))
        variables = {
            "LOCALAI_GALLERIES": f'[{{"name": "team", "url": "{site.url}/index.yaml"}}]',
            "PODIUM_MODELS_PATH": str(folder),
            "XDG_CACHE_HOME": str(tmp_path),
        }

        def models(*arguments, status=0):
            command = [sys.executable, "-m", "orchestrator", "models", *arguments]
            run = subprocess.run(
                command, env=os.environ | variables, capture_output=True, text=True
            )
            assert run.returncode == status, run.stderr
            return " ".join((run.stdout + run.stderr).split())

        found = models("search", "zebra")
        assert r"zebra available Stripes \x1b[2J zebra-vllm needs backend vllm" in found
        assert "parameters: model: z.gguf" in models("show", "team@zebra")
        assert "needs backend vllm" in models("install", "zebra-vllm", status=1)
        assert "100%" in models("install", "zebra", "--name", "mine")
        assert tree(folder) == ["._gallery_mine.yaml", "mine.yaml", "z.gguf"]
        assert r"zebra installed Stripes \x1b[2J zebra-vllm needs" in models("search", "zebra")
        assert "State installed" in models("show", "zebra")
        models("remove", "mine")
        assert tree(folder) == []

        variables["LOCALAI_EXTERNAL_GRPC_BACKENDS"] = f"vllm:{sys.executable}"
        assert "zebra-vllm available" in models("search", "zebra")
        assert "zebra-vllm available" in models("list")
        assert "State available" in models("show", "zebra-vllm")
        models("install", "zebra-vllm")
        assert "zebra-vllm installed" in models("list")


def test_run_installs_a_url_and_later_starts_without_its_host(tmp_path):
    puppet = write_puppet(tmp_path / "puppet.gguf", ["Hi"]).read_bytes()
    (folder := tmp_path / "models").mkdir()
    with serving({}) as site:
        url = host(site, "puppet.gguf", puppet)["uri"]
        for status in (None, 503):
            site.status = status
            with running_server(folder, url) as server:
                assert server.complete("puppet", "Say").text == "Hi"


def test_a_yaml_names_a_repository_and_later_loads_without_the_hub(tmp_path):
    puppet = write_puppet(tmp_path / "puppet.gguf", ["Hi"]).read_bytes()
    (folder := tmp_path / "models").mkdir()
    (folder / "mine.yaml").write_text("name: mine\nparameters:\n  model: hf://owner/tiny:Q8_0\n")
    with serving({"t-Q8_0.gguf": puppet, "t-Q4_K_M.gguf": b""}) as hub:
        variables = os.environ | {"HF_ENDPOINT": hub.url, "no_proxy": "127.0.0.1"}
        for status in (None, 503):
            hub.status = status
            with running_server(folder, env=variables) as server:
                assert server.complete("mine", "Say").text == "Hi"
