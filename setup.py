"""Builds the CPU kernels into the package. Everything else is in pyproject.toml."""

import os
import platform
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCE = Path("backends/llama/kernels/csrc")
# Without contraction, a token's result is rounded the same way in a batch of any size.
FLAGS = ["-std=c++17", "-O2", "-g0", "-ffp-contract=off", "-fvisibility=hidden", "-fno-wrapv"]
FLAGS += ["-w"]  # GCC 12 finds thousands of false faults in its own headers; `make lint` warns

KERNELS = Extension(
    "backends.llama.kernels.libkernels",
    sources=sorted(map(str, SOURCE.rglob("*.cpp"))),
    depends=sorted(map(str, SOURCE.rglob("*.h"))),
    include_dirs=[str(SOURCE)],
    extra_compile_args=FLAGS,
    libraries=["dl"],
    py_limited_api=True,
    optional=True,  # with no compiler, Podium still installs and runs llama.cpp's kernels
)


class BuildLibrary(build_ext):
    def run(self) -> None:
        """A build that fails must not leave the one before it in use."""
        Path(self.get_ext_fullpath(KERNELS.name)).unlink(missing_ok=True)
        super().run()

    def get_ext_filename(self, fullname: str) -> str:
        """It is loaded with ctypes, so it suits every Python and must not pass for a module."""
        return fullname.replace(".", os.sep) + ".x86_64.so"


setup(
    ext_modules=[KERNELS] if platform.machine() == "x86_64" else [],
    cmdclass={"build_ext": BuildLibrary},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
