"""Each kernel gives what its scalar reference gives, and stays inside its memory."""

import os
import subprocess
import sys

import pytest

from backends.llama.kernels.loader import LIBRARY
from tests.support.kernels import build_sanitized, needs_kernels, worker_module
from tests.support.models.miniature import quantize, write_miniature
from tests.support.workers import collect, running_worker

pytestmark = needs_kernels

CHECK = """
import ctypes, sys, llama_cpp
path, bits, seed, rounds = sys.argv[1], *map(int, sys.argv[2:])
kernels = ctypes.CDLL(path)
kernels.podium_install.restype = kernels.podium_check_random_shapes.restype = ctypes.c_char_p
handle = ctypes.c_void_p(llama_cpp.llama_cpp._lib._handle)
assert kernels.podium_install(handle, bits or kernels.podium_vector_bits()) is None
assert kernels.podium_check_random_shapes(seed, 1).startswith(b"no kernel takes")
kernels.podium_enable(True)
sys.exit(kernels.podium_check_random_shapes(seed, rounds))
"""


def check_random_shapes(library, vector_bits, seed, rounds, **variables):
    command = [sys.executable, "-c", CHECK, library, *map(str, (vector_bits, seed, rounds))]
    # The check has more threads than the machine may have cores, and they must not spin.
    variables = os.environ | variables | {"OMP_WAIT_POLICY": "passive"}
    finished = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr[:3000]


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    return build_sanitized(tmp_path_factory.mktemp("kernels"))


def test_odd_shapes():
    check_random_shapes(LIBRARY, 0, seed=1, rounds=18)


@pytest.mark.slow
def test_many_odd_shapes_with_avx2():
    check_random_shapes(LIBRARY, 256, seed=2, rounds=240)


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("vector_bits", [256, 512])
def test_odd_shapes_under_address_sanitizer(sanitized, vector_bits):
    library, variables = sanitized
    check_random_shapes(library, vector_bits, seed=3, rounds=48, **variables)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_model_answers_under_address_sanitizer(sanitized, tmp_path):
    library, variables = sanitized
    full = write_miniature(tmp_path / "full.gguf", "gpt-oss", width=256)
    model = quantize(full, tmp_path / "model.gguf", "Q4_K_M")
    module, paths = worker_module(tmp_path, library)

    with running_worker(module, **variables, **paths) as worker:
        facts = worker.load(model, threads=2, context_size=512)
        calls = [worker.start("It rained. " * count, max_tokens=6) for count in (1, 5, 12)]

        assert facts.cpu_kernels == "Podium's, for AVX-512 VNNI"
        assert all(collect(call).text.isalpha() for call in calls)
