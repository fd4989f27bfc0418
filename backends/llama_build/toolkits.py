"""What each of ggml's GPU backends is compiled with."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from backends.llama_build.cards import find_program, output_of, rocm_program


@dataclass(frozen=True)
class BuildSettings:
    defines: Mapping[str, str] = field(default_factory=dict)  # CMake's
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Toolkit:
    label: str
    library: str  # as in libggml-cuda.so
    needs: str  # follows "Install"
    find: Callable[[Path], BuildSettings | None]


def _cuda(root: Path) -> BuildSettings | None:
    homes = [
        *map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")),
        root / "usr/local/cuda",
        root / "opt/cuda",
    ]
    folders = [Path(home) / "bin" for home in homes if home]
    nvcc = os.environ.get("CUDACXX") or find_program("nvcc", *folders)
    return BuildSettings({"GGML_CUDA": "ON"}, {"CUDACXX": nvcc}) if nvcc else None


def _rocm(root: Path) -> BuildSettings | None:
    hipconfig = rocm_program("hipconfig", root)
    if not (compilers := output_of(hipconfig, "--hipclangpath")):
        return None
    paths = {"HIPCXX": f"{compilers}/clang", "HIP_PATH": output_of(hipconfig, "--rocmpath")}
    return BuildSettings({"GGML_HIP": "ON"}, {k: os.environ.get(k, v) for k, v in paths.items()})


def _vulkan(root: Path) -> BuildSettings | None:
    sdk = os.environ.get("VULKAN_SDK")
    has_compiler = find_program("glslc", sdk and Path(sdk) / "bin")
    return BuildSettings({"GGML_VULKAN": "ON"}) if has_compiler else None


def _metal(root: Path) -> BuildSettings:
    return BuildSettings()  # llama-cpp-python turns it on for every Mac


TOOLKITS = {
    "cuda": Toolkit("CUDA", "cuda", "the CUDA toolkit, which has nvcc", _cuda),
    "rocm": Toolkit("ROCm", "hip", "ROCm 6.3 or newer, with hipconfig and hipBLAS", _rocm),
    "vulkan": Toolkit(
        "Vulkan",
        "vulkan",
        "Vulkan's tools (on Debian or Ubuntu: apt install glslc libvulkan-dev spirv-headers)",
        _vulkan,
    ),
    "metal": Toolkit("Metal", "metal", "Xcode's tools (xcode-select --install)", _metal),
}
