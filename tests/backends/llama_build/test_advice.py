import json
import os
import tomllib

import pytest

from backends.llama_build.advice import advise
from backends.llama_build.cards import find_cards
from backends.llama_build.installed import PACKAGE, VERSION, EngineBuild, Probe, installed_build
from tests.support.gpu_drivers import write_programs
from tests.support.models.puppet import write_puppet
from tests.support.programs import ROOT
from tests.support.server import podium, running_server

FINDS_NONE = Probe((), True, "")


@pytest.mark.parametrize(
    ("programs", "library", "probe", "said"),
    [
        ("nvidia-smi nvcc", "cpu", FINDS_NONE, "To use it, run `podium engine build --gpu cuda`"),
        ("nvidia-smi", "cpu", FINDS_NONE, "Install the CUDA toolkit, which has nvcc, and run"),
        ("rocminfo hipconfig", "cuda", FINDS_NONE, "built without ROCm"),
        ("rocminfo", "hip", FINDS_NONE, "no GPU through ROCm, so models run on the CPU. Check"),
        ("nvidia-smi", "vulkan", Probe((), True, "No driver"), "through Vulkan (No driver)"),
        ("nvidia-smi", "cuda", Probe((), False, "no libcudart"), "does not load: no libcudart."),
    ],
)
def test_each_cause_of_an_unused_gpu_has_its_own_fix(machine, programs, library, probe, said):
    root = machine(*programs.split())
    (root / f"libggml-{library}.so.1").touch()

    assert said in advise(find_cards(root), EngineBuild(VERSION, root), probe, root)


def test_nothing_is_said_of_a_gpu_that_is_used_absent_or_unwanted(machine, monkeypatch):
    root = machine("nvidia-smi")
    cards, build = find_cards(root), EngineBuild(VERSION, root)

    assert advise(cards, build, Probe(("RTX 4090",), True, "")) is None
    assert advise([], build, FINDS_NONE) is None
    monkeypatch.setenv("PODIUM_GPU", "none")
    assert advise(cards, build, FINDS_NONE) is None


def test_the_probe_loads_the_installed_build_and_says_why_another_fails(tmp_path):
    assert installed_build().probe().loads
    assert str(tmp_path) in EngineBuild(VERSION, tmp_path).probe().last_words


def test_the_version_that_is_built_is_the_one_that_podium_requires():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

    assert f"{PACKAGE}=={VERSION}" in project["dependencies"]


@pytest.mark.slow
def test_the_doctor_and_the_log_name_the_gpu_and_the_command(tmp_path):
    if installed_build().backends:
        pytest.skip("needs a build for the CPU alone")
    write_puppet(tmp_path / "one.gguf", ["Hi"])
    folder = write_programs(tmp_path / "bin", "nvidia-smi", "nvcc")
    with_gpu = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}", "PODIUM_GPU": "auto"}

    done = podium("doctor", "--json", "--no-load", "--models-path", tmp_path, env=with_gpu)

    (finding,) = json.loads(done.stdout)["findings"]
    assert (done.returncode, finding["severity"], finding["code"]) == (0, "warning", "unused_gpu")
    assert "RTX 4090" in finding["message"]
    assert "`podium engine build --gpu cuda`" in finding["message"]
    assert finding["message"] in podium("engine", "show", env=with_gpu).stdout
    with running_server(tmp_path, env=with_gpu) as server:
        assert server.wait_for_log("WARNING (This machine has .*)")[1] == finding["message"]
