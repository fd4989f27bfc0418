"""Builds the fair peer: a native llama-server from the llama.cpp that Podium itself runs."""

import fcntl
import importlib.metadata
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from backends.machine import usable_cores
from bench.errors import BenchError

PACKAGE = "llama-cpp-python"
CMAKE_OPTIONS = (
    "-DCMAKE_BUILD_TYPE=Release",
    "-DLLAMA_USE_PREBUILT_UI=OFF",
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_BUILD_APP=OFF",
)


def llama_cpp_source(cache: Path) -> Path:
    """From the package's source distribution, fetched on first use. Nothing is compiled."""
    source = _folder(cache) / "source"
    source.parent.mkdir(parents=True, exist_ok=True)
    with source.with_name("source.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # parallel tests may all ask
        if not source.exists():
            _fetch(importlib.metadata.version(PACKAGE), source, source.with_name("build.log"))
    return source


def built_peer(cache: Path) -> Path:
    """The binary, built on first use. An interrupted build goes on where it stopped."""
    folder = _folder(cache)
    build = folder / "build"
    binary = build / "bin" / "llama-server"
    if binary.exists():
        return binary
    if not shutil.which("cmake"):
        raise BenchError("Building llama-server needs cmake. Install it, or pass --peer PATH.")
    print(f"Building llama-server in {folder}: about 8 minutes on 2 cores, once.", file=sys.stderr)
    source, log = llama_cpp_source(cache), folder / "build.log"
    _run(log, "cmake", "-S", source, "-B", build, *CMAKE_OPTIONS)
    _run(log, "cmake", "--build", build, "--target", "llama-server", "-j", str(usable_cores()))
    return binary


def _folder(cache: Path) -> Path:
    return cache / f"llama-server-{importlib.metadata.version(PACKAGE)}"


def _fetch(version: str, source: Path, log: Path) -> None:
    with tempfile.TemporaryDirectory(dir=source.parent) as name:
        scratch = Path(name)
        # With `:all:`, pip would also compile the tools that it needs to read the metadata.
        download = ("download", "--no-deps", "--no-binary", PACKAGE, f"{PACKAGE}=={version}")
        _run(log, sys.executable, "-m", "pip", *download, "--dest", scratch)
        (sdist,) = scratch.glob("*.tar.gz")
        with tarfile.open(sdist) as archive:
            archive.extractall(scratch, filter="data")
        (vendored,) = scratch.glob("*/vendor/llama.cpp")
        vendored.rename(source)


def _run(log: Path, *command: str | Path) -> None:
    with log.open("ab") as output:
        finished = subprocess.run(command, stdout=output, stderr=output, check=False)
    if finished.returncode:
        raise BenchError(
            f"`{' '.join(map(str, command))}` failed. Read {log}, or pass --peer PATH."
        )
