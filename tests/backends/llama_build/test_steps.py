"""Whole builds, with the real pip and a stand-in for the source."""

import json
import os
import shutil
import subprocess
import venv
from pathlib import Path

import pip
import pytest

from backends.llama_build.installed import VERSION, installed_build
from backends.llama_build.wheel import LEAN_BUILD
from tests.support import engine_stand_in
from tests.support.gpu_drivers import write_programs
from tests.support.programs import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(installed_build().backends), reason="needs a build for the CPU alone"),
]
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "stand_in"\nbackend-path = ["."]\n'


class Clone:
    """An environment with nothing in it, on a machine with an NVIDIA card."""

    def __init__(self, folder):
        self.venv, self.calls = folder / "a venv", folder / "calls"
        source = folder / "index" / f"llama_cpp_python-{VERSION}"
        source.mkdir(parents=True)
        (source / "pyproject.toml").write_text(PYPROJECT)
        shutil.copy(engine_stand_in.__file__, source / "stand_in.py")
        shutil.make_archive(source, "gztar", source.parent, source.name)
        venv.create(self.venv, symlinks=True)
        (packages,) = self.venv.glob("lib/*/site-packages")
        (packages / "pip").symlink_to(Path(pip.__file__).parent)  # installing one takes seconds
        self.calls.touch()
        self.variables = {
            "PATH": write_programs(folder / "bin", "nvidia-smi", "nvcc") + ":" + os.environ["PATH"],
            "XDG_CACHE_HOME": str(folder / "a cache"),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": source.parent.as_uri(),
            "STAND_IN_VERSION": VERSION,
            "STAND_IN_CALLS": str(self.calls),
            "STAND_IN_LIBRARIES": str(installed_build().folder),
        }

    def build(self, *flags, **variables):
        command = [self.venv / "bin/python", "-m", "backends.llama_build", *flags]
        done = subprocess.run(
            command, cwd=ROOT, env=self.variables | variables, capture_output=True, text=True
        )
        return done.returncode, done.stderr

    def compiles(self):
        return [json.loads(line) for line in self.calls.read_text().splitlines()]

    def forget_the_engine(self):
        for folder in self.venv.glob("lib/*/site-packages/llama_cpp*"):
            shutil.rmtree(folder)

    def has_cuda(self):
        (folder,) = self.venv.glob("lib/*/site-packages/llama_cpp/lib")
        return Path(folder, "libggml-cuda.so").exists()


@pytest.fixture
def clone(tmp_path):
    return Clone(tmp_path)


def test_the_first_run_compiles_for_the_gpu_and_no_later_one_compiles(clone):
    status, said = clone.build()

    assert status == 0
    assert said.startswith("Building llama.cpp for CUDA: found NVIDIA GeForce RTX 4090.\n")
    assert "Compiling  50%" in said
    assert f"{VERSION}, built for CUDA." in said
    defines = {"CMAKE_PROJECT_INCLUDE": str(LEAN_BUILD), "GGML_CUDA": "ON"}
    assert clone.compiles() == [{f"cmake.define.{name}": value for name, value in defines.items()}]

    assert clone.build()[1].startswith("The engine is")
    clone.forget_the_engine()
    assert "has compiled it before" in clone.build()[1]
    assert clone.has_cuda()
    assert len(clone.compiles()) == 1

    clone.forget_the_engine()
    (wheel,) = Path(clone.variables["XDG_CACHE_HOME"]).rglob("*.whl")
    wheel.write_bytes(b"")
    assert (clone.build()[0], len(clone.compiles())) == (0, 2)


def test_a_gpu_build_that_fails_leaves_a_working_engine(clone):
    status, said = clone.build(STAND_IN_CUDA_FAULT="compile")

    assert status == 0
    assert "error: unsupported GNU version!" in said
    assert "Building llama.cpp for the CPU instead." in said
    assert "`podium engine build --gpu cuda`" in said

    status, said = clone.build("--again", STAND_IN_CUDA_FAULT="load")
    assert (status, clone.has_cuda()) == (1, False)
    assert "compiled, but does not load" in said

    assert clone.build(PODIUM_GPU="cuda")[0] == 0
    assert clone.has_cuda()
    assert clone.build(PODIUM_GPU="none")[0] == 0
    assert not clone.has_cuda()


def test_what_would_stop_any_build_is_said_once(clone, tmp_path):
    for variables, cause in (
        ({"PATH": str(tmp_path / "bin")}, "no C++ compiler"),
        ({"XDG_CACHE_HOME": str(clone.calls)}, "Set XDG_CACHE_HOME"),
    ):
        status, said = clone.build(**variables)

        assert (status, len(said.splitlines())) == (1, 2)
        assert cause in said
