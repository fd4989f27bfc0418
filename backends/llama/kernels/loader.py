"""Loads the kernels' library, has it check itself, and turns it on or off for the process."""

import ctypes
import logging
import platform
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llama_cpp

from backends.llama import native

log = logging.getLogger(__name__)

LIBRARY = Path(__file__).with_name("libkernels.x86_64.so")  # setup.py builds it
BUILT_FOR = "0.3.38"  # the llama-cpp-python whose interface csrc/ggml/ declares
INSTRUCTION_SETS = {256: "AVX2", 512: "AVX-512 VNNI"}


class KernelsUnavailable(Exception):
    """The message is the reason, as the end of a sentence."""


class KernelLibrary:
    def __init__(self, path: Path) -> None:
        if llama_cpp.__version__ != BUILT_FOR:
            raise KernelsUnavailable(
                f"Podium's need llama-cpp-python {BUILT_FOR}, and this is {llama_cpp.__version__}"
            )
        if not path.exists():
            raise KernelsUnavailable(
                "Podium's were not built; install a C++ compiler, and then Podium again"
            )
        try:
            self.functions = ctypes.CDLL(str(path))
        except OSError as error:
            raise KernelsUnavailable(f"Podium's cannot be loaded: {error}") from error
        if not (vector_bits := self.functions.podium_vector_bits()):
            raise KernelsUnavailable("Podium's need a processor with AVX2")
        self.functions.podium_install.restype = ctypes.c_char_p
        handle = ctypes.c_void_p(llama_cpp.llama_cpp._lib._handle)
        failure = self.functions.podium_install(handle, vector_bits)
        native.release_threads()
        if failure:
            raise KernelsUnavailable(f"Podium's failed their check: {failure.decode()}")
        self.instruction_set = INSTRUCTION_SETS[vector_bits]
        self.yields_to_amx = bool(self.functions.podium_yields_to_amx())

    def enable(self, enabled: bool) -> None:
        self.functions.podium_enable(ctypes.c_bool(enabled))

    def serves(self, ggml_type: int) -> bool:
        return bool(self.functions.podium_serves_type(ggml_type)) and not self.yields_to_amx


@dataclass(frozen=True)
class CpuKernels:
    """Whose kernels the CPU runs."""

    description: str
    library: KernelLibrary | None = None

    def serves(self, ggml_type: int | None) -> bool:
        return bool(self.library and ggml_type is not None and self.library.serves(ggml_type))


def choose_kernels(wanted: bool) -> CpuKernels:
    """Call it before any model is read, since llama.cpp repacks the weights that are left to it."""
    is_untouched = not wanted and not _load.cache_info().currsize  # off never runs their code
    if not is_untouched and (library := _load().library):
        library.enable(wanted)
    return find_kernels(wanted)


def find_kernels(wanted: bool) -> CpuKernels:
    """What `choose_kernels` would choose. It switches nothing."""
    return _load() if wanted else CpuKernels("llama.cpp's, as cpu_kernels is off")


@cache
def _load() -> CpuKernels:
    if platform.machine() != "x86_64":
        return CpuKernels("llama.cpp's, as Podium's are for x86-64 processors")
    try:
        library = KernelLibrary(LIBRARY)
    except KernelsUnavailable as reason:
        log.warning("The CPU runs llama.cpp's slower kernels, as %s.", reason)
        return CpuKernels(f"llama.cpp's, as {reason}")
    beside = ", beside llama.cpp's products for AMX" if library.yields_to_amx else ""
    return CpuKernels(f"Podium's, for {library.instruction_set}{beside}", library)
