"""The fake GPUs are fit to test placement with: plain llama.cpp takes them for real ones."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.gpus import fake_gpus, held_bytes
from tests.support.models.miniature import ARCHITECTURES, write_miniature

pytestmark = pytest.mark.slow

MB = 2**20


@contextmanager
def probe(model, gpus, **options):
    arguments = json.dumps({"path": str(model)} | options)
    command = [sys.executable, "-m", "tests.support.llama_probe", arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, env=os.environ | gpus, **pipes) as process:
        process.found = json.loads(process.stdout.readline())
        yield process


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """About 51 MB, of which 48 are experts."""
    return write_miniature(tmp_path_factory.mktemp("wide") / "model.gguf", "qwen3moe", width=256)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_replies_equal_the_cpus_also_from_a_restored_state(tmp_path, architecture):
    model = write_miniature(tmp_path / "model.gguf", architecture)
    with probe(model, {}) as cpu, probe(model, fake_gpus(tmp_path, 64 * MB, 64 * MB)) as gpu:
        assert gpu.found["offloads"]
        assert gpu.found["replies"] == [cpu.found["replies"][0]] * 2
        assert all(held_bytes(tmp_path))


@pytest.mark.parametrize("unified", [False, True])
def test_processes_share_the_memory_until_they_free_it_or_die(tmp_path, model, unified):
    gpus = fake_gpus(tmp_path, 80 * MB, unified=unified)
    with probe(model, gpus) as first:
        assert held_bytes(tmp_path, first.pid)[0] > model.stat().st_size
        with probe(model, gpus) as second:
            assert not second.found["loaded"]
        first.kill()
    with probe(model, gpus) as third:
        assert third.found["loaded"]
        third.stdin.write(b"\n")
        third.stdout.readline()
        assert held_bytes(tmp_path) == [0]


def test_a_dry_run_takes_nothing_and_needs_no_room(tmp_path, model):
    with probe(model, fake_gpus(tmp_path, MB), no_alloc=True) as dry:
        assert dry.found["loaded"]
        assert held_bytes(tmp_path) == [0]


def test_a_split_and_overrides_place_the_weights(tmp_path, model):
    gpus = fake_gpus(tmp_path, 80 * MB, 80 * MB)
    with probe(model, gpus, tensor_split=[3, 2]) as split:
        large, small = held_bytes(tmp_path)
        assert large > 36 * MB > small > 12 * MB
    with probe(model, gpus, tensor_split=[1, 0], on_cpu="_exps") as overridden:
        assert 0 < sum(held_bytes(tmp_path)) < 24 * MB
    with probe(model, gpus, gpu_layers=2) as partial:
        assert 12 * MB < sum(held_bytes(tmp_path)) < 36 * MB
    assert split.found == overridden.found == partial.found


def test_a_process_that_does_not_import_llama_cpp_is_left_alone(tmp_path):
    check = "import sys; assert not {'llama_cpp', 'fake_gpu_device'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], env=fake_gpus(tmp_path, MB), check=True)
