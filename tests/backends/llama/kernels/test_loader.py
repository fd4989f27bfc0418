"""Kernels that are absent, foreign or wrong are never used, and the model still answers."""

import subprocess
import sys

import pytest

from tests.support.kernels import needs_kernels, worker_module
from tests.support.models.puppet import write_puppet
from tests.support.programs import program
from tests.support.workers import running_worker

pytestmark = needs_kernels

CHOOSE = """
import ctypes, sys, llama_cpp
from backends.llama.kernels.loader import choose_kernels
{change}
chosen = choose_kernels(True)
print(chosen.description, chosen.serves(8))
"""


def chosen_after(change):
    return subprocess.check_output([sys.executable, "-c", CHOOSE.format(change=change)], text=True)


@pytest.mark.parametrize(
    ("content", "reason"),
    [(None, "were not built; install a C++ compiler"), (b"junk", "cannot be loaded")],
)
def test_without_the_library_a_model_answers_and_the_log_says_why(tmp_path, capfd, content, reason):
    library = tmp_path / "kernels.so"
    if content:
        library.write_bytes(content)
    module, variables = worker_module(tmp_path, library)
    write_puppet(tmp_path / "model.gguf", ["Hi"])

    with running_worker(module, **variables) as worker:
        facts = worker.load(tmp_path / "model.gguf", threads=1)
        assert worker.generate("Hello", max_tokens=1).tokens

    assert facts.cpu_kernels.startswith(f"llama.cpp's, as Podium's {reason}")
    assert reason in capfd.readouterr().err


@pytest.mark.slow
def test_another_llama_cpp_python_is_refused():
    assert chosen_after("llama_cpp.__version__ = '0.4.0'").endswith("this is 0.4.0 False\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("replacement", "reason"),
    [
        ('const char* ggml_commit() { return "abcdef0"; }', "this is 1.0.0 (abcdef0)"),
        ("long ggml_tensor_overhead() { return 376; }", "other structures"),
        ("int ggml_graph_compute() { return 0; }", "nan where its reference gives"),
    ],
)
def test_another_ggml_or_a_wrong_result_turns_them_off(tmp_path, replacement, reason):
    from llama_cpp.llama_cpp import _lib

    other = tmp_path / "other.so"
    command = [program("gcc"), "-shared", "-fPIC", "-o", other, "-Wl,--no-as-needed", _lib._name]
    subprocess.run([*command, "-xc", "-"], input=replacement, text=True, check=True)

    said = chosen_after(f"llama_cpp.llama_cpp._lib = ctypes.CDLL({str(other)!r})")

    assert said.startswith("llama.cpp's, as Podium's failed their check")
    assert reason in said
    assert said.endswith(" False\n")
