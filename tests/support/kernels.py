"""Other builds of the CPU kernels, and workers that load them."""

import os
import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.programs import ROOT, program

SOURCE = ROOT / "backends/llama/kernels/csrc"
SIMDE = ROOT / ".cache/simde/include"

needs_kernels = pytest.mark.skipif(platform.machine() != "x86_64", reason="they are for x86-64")


def build_sanitized(folder):
    """The library with AddressSanitizer, and the variables that a process needs to load it.

    Its AVX-512 goes through SIMDe, so it runs that path on any processor.
    """
    if not SIMDE.exists():
        reason = "needs SIMDe (see docs/internals/development.md)"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    compiler = program("g++")
    flags = ["-std=c++17", "-O1", "-g1", "-fPIC", "-ffp-contract=off", "-fsanitize=address"]
    flags += ["-DPODIUM_SIMDE", "-Wno-psabi", f"-I{SOURCE}", f"-isystem{SIMDE}"]

    def compile_one(number, source):
        subprocess.run([compiler, *flags, "-c", source, "-o", folder / f"{number}.o"], check=True)
        return folder / f"{number}.o"

    sources = sorted(SOURCE.rglob("*.cpp"))
    with ThreadPoolExecutor(2) as pool:
        objects = list(pool.map(compile_one, range(len(sources)), sources))
    library = folder / "sanitized.so"
    subprocess.run([compiler, "-shared", *objects, "-o", library], check=True)
    preloads = [
        subprocess.check_output([compiler, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    # native.py finds `operator delete` in libstdc++, past the sanitizer's own.
    options = "detect_leaks=0:alloc_dealloc_mismatch=0"
    return library, {"LD_PRELOAD": " ".join(preloads), "ASAN_OPTIONS": options}


def worker_module(folder, library):
    """The module and the variables for `running_worker`, for a worker that loads this library."""
    (Path(folder) / "other_kernels.py").write_text(
        "from pathlib import Path\n"
        "from backends.llama.kernels import loader\n"
        f"loader.LIBRARY = Path({str(library)!r})\n"
        "import backends.llama.__main__\n"
    )
    paths = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
    return "other_kernels", {"PYTHONPATH": os.pathsep.join(paths)}
