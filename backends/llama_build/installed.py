"""A build of llama.cpp on disk: what it was compiled for, and what it finds when it is loaded."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from backends.llama_build import probe
from backends.llama_build.toolkits import TOOLKITS

PACKAGE, VERSION = "llama-cpp-python", "0.3.38"  # as in pyproject.toml
LIBRARIES = "llama_cpp/lib"
OTHER_BACKENDS = ("sycl", "musa")  # which only CMAKE_ARGS turns on
LOAD_SECONDS = 120  # a first load compiles Metal's shaders


@dataclass(frozen=True)
class Probe:
    gpus: tuple[str, ...]
    loads: bool
    last_words: str  # where llama.cpp says why it finds no GPU, or the loader why it fails


@dataclass(frozen=True)
class EngineBuild:
    version: str
    folder: Path

    @property
    def backends(self) -> list[str]:
        return [name for name, kit in TOOLKITS.items() if self._has_library(kit.library)]

    def __str__(self) -> str:
        labels = [TOOLKITS[name].label for name in self.backends]
        labels += [name.upper() for name in OTHER_BACKENDS if self._has_library(name)]
        return f"{PACKAGE} {self.version}, built for {' and '.join(labels) or 'the CPU alone'}"

    def _has_library(self, backend: str) -> bool:
        return any(self.folder.glob(f"libggml-{backend}.*"))

    def probe(self) -> Probe:
        library = self.folder / ("libllama.dylib" if sys.platform == "darwin" else "libllama.so")
        command = [sys.executable, "-I", probe.__file__, str(library)]
        try:
            done = subprocess.run(command, capture_output=True, timeout=LOAD_SECONDS, check=False)
        except subprocess.TimeoutExpired:
            return Probe((), False, f"it hung for {LOAD_SECONDS} seconds")
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        if done.returncode:
            return Probe((), False, last_words or f"it ended with status {done.returncode}")
        return Probe(tuple(json.loads(done.stdout.splitlines()[-1])), True, last_words)


def installed_build() -> EngineBuild | None:
    try:
        package = metadata.distribution(PACKAGE)
    except metadata.PackageNotFoundError:
        return None
    folder = os.environ.get("LLAMA_CPP_LIB_PATH") or str(package.locate_file(LIBRARIES))
    return EngineBuild(package.version, Path(folder))
