import json
import os
import subprocess
import tomllib

import pytest

from backends.llama_build.advice import advise
from backends.llama_build.cards import find_cards
from backends.llama_build.installed import PACKAGE, VERSION, EngineBuild, Probe, installed_build
from tests.support.gpu_drivers import add_render_node, write_programs
from tests.support.models.puppet import write_puppet
from tests.support.programs import ROOT, program
from tests.support.server import podium, running_server

FINDS_NONE = Probe((), True, "")
NOISY_LIBRARY = """#include <stdio.h>
#include <stdlib.h>
void llama_backend_init(void) { printf("Hello"); fflush(stdout); }
size_t ggml_backend_dev_count(void) { return 1; }
void *ggml_backend_dev_get(size_t index) { return NULL; }
int ggml_backend_dev_type(void *device) { return 1; }
const char *ggml_backend_dev_description(void *device) { return "Arc A770"; }
__attribute__((destructor)) static void unload(void) { puts("Goodbye"); fflush(stdout); _Exit(9); }
"""


@pytest.mark.parametrize(
    ("programs", "library", "probe", "said"),
    [
        ("nvidia-smi nvcc", "cpu", FINDS_NONE, "To use it, run `podium engine build --gpu cuda`"),
        ("nvidia-smi", "cpu", FINDS_NONE, "Install the CUDA toolkit, which has nvcc, and run"),
        ("rocminfo hipconfig", "cuda", FINDS_NONE, "built without ROCm"),
        ("rocminfo", "hip", FINDS_NONE, "no GPU through ROCm, so models run on the CPU. Check"),
        ("vulkaninfo:amd", "hip", FINDS_NONE, "in the groups `render` and `video`"),
        ("vulkaninfo", "hip", FINDS_NONE, "built without Vulkan"),
        ("nvidia-smi", "vulkan", Probe((), True, "No driver"), "through Vulkan (No driver)"),
        ("nvidia-smi", "cuda", Probe((), False, "no libcudart"), "does not load: no libcudart."),
    ],
)
def test_each_cause_of_an_unused_gpu_has_its_own_fix(machine, programs, library, probe, said):
    root = machine(*programs.split())
    (root / f"libggml-{library}.so.1").touch()

    assert said in advise(find_cards(root), EngineBuild(VERSION, root), probe, root)


@pytest.mark.parametrize(
    ("vendor", "library", "said"),
    [("0x10de", "cuda", "Check that `nvidia-smi` works"), ("0x1002", "hip", "groups `render`")],
)
def test_a_driver_that_does_not_answer_is_not_blamed_on_the_build(machine, vendor, library, said):
    root = machine("nvidia-smi:broken")
    add_render_node(root, vendor)
    (root / f"libggml-{library}.so").touch()

    advice = advise(find_cards(root), EngineBuild(VERSION, root), FINDS_NONE, root)

    assert said in advice
    assert "ulkan" not in advice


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


@pytest.mark.slow
def test_a_driver_may_print_and_crash_as_it_is_unloaded(tmp_path):
    (tmp_path / "llama.c").write_text(NOISY_LIBRARY)
    for name in ("libllama.so", "libllama.dylib", "libggml-sycl.so"):
        (tmp_path / name).symlink_to("library")
    command = [program("cc"), "-shared", "-fPIC", "llama.c", "-o", "library"]
    subprocess.run(command, cwd=tmp_path, check=True)
    build = EngineBuild(VERSION, tmp_path)

    assert build.probe() == Probe(("Arc A770",), True, "")
    assert str(build).endswith("built for SYCL")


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
