"""Builds the CPU kernels into the package. Everything else is in pyproject.toml."""

import os
import platform
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.modified import newer_group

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
        library = self.get_ext_fullpath(KERNELS.name)
        inputs = [__file__, *KERNELS.sources, *KERNELS.depends]
        if self.editable_mode and not newer_group(inputs, library):
            return  # adding an extra installs the clone again
        Path(library).unlink(missing_ok=True)  # a build that fails must not leave it in use
        super().run()

    def build_extension(self, ext: Extension) -> None:
        """setuptools runs extensions side by side, but the files of one in turn."""
        compile_in_turn = self.compiler.compile

        def compile_side_by_side(sources: list[str], **options: Any) -> list[str]:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                done = pool.map(partial(compile_in_turn, **options), ([one] for one in sources))
                return [file for files in done for file in files]

        self.compiler.compile = compile_side_by_side
        super().build_extension(ext)

    def get_ext_filename(self, fullname: str) -> str:
        """It is loaded with ctypes, so it suits every Python and must not pass for a module."""
        return fullname.replace(".", os.sep) + ".x86_64.so"


setup(
    ext_modules=[KERNELS] if platform.machine() == "x86_64" else [],
    cmdclass={"build_ext": BuildLibrary},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
