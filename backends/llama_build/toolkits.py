"""What each of ggml's GPU backends is compiled with."""

import os
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from backends.llama_build.cards import find_program, output_of, rocm_program

OLDEST_ROCM = (6, 3)  # that llama.cpp compiles with
VULKAN_HEADER, NEWEST_VULKAN_EXTENSION = "include/vulkan/vulkan_core.h", b"VK_EXT_layer_settings"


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
    homes = map(os.environ.get, ("CUDAToolkit_ROOT", "CUDA_HOME", "CUDA_PATH"))
    usual = [root / "usr/local/cuda/bin", root / "opt/cuda/bin"]
    if not (nvcc := os.environ.get("CUDACXX") or find_program("nvcc", *homes, last=usual)):
        return None
    environment = {"CUDACXX": nvcc}
    # An older CMake, such as Debian 12's, does not look for the libraries beside CUDACXX.
    if nvcc != shutil.which("nvcc") and Path(nvcc).is_file():
        environment["CUDAToolkit_ROOT"] = str(Path(nvcc).parent.parent)
    return BuildSettings({"GGML_CUDA": "ON"}, environment)


def _rocm(root: Path) -> BuildSettings | None:
    hipconfig = rocm_program("hipconfig", root)
    compilers = output_of(hipconfig, "--hipclangpath")
    version = re.match(r"(\d+)\.(\d+)", output_of(hipconfig, "--version"))
    if not compilers or (version and tuple(map(int, version.groups())) < OLDEST_ROCM):
        return None
    paths = {"HIPCXX": f"{compilers}/clang", "HIP_PATH": output_of(hipconfig, "--rocmpath")}
    return BuildSettings({"GGML_HIP": "ON"}, {k: os.environ.get(k, v) for k, v in paths.items()})


def _vulkan(root: Path) -> BuildSettings | None:
    sdk = os.environ.get("VULKAN_SDK")
    homes = filter(None, [sdk, root / "usr/local", root / "usr"])
    header = next((file for home in homes if (file := Path(home, VULKAN_HEADER)).exists()), None)
    # With Debian 12's or Ubuntu 22.04's, the compile would fail only after minutes.
    is_too_old = header and NEWEST_VULKAN_EXTENSION not in header.read_bytes()
    if is_too_old or not find_program("glslc", sdk):
        return None
    return BuildSettings({"GGML_VULKAN": "ON"})


def _metal(root: Path) -> BuildSettings:
    return BuildSettings()  # llama-cpp-python turns it on for every Mac


TOOLKITS = {
    "cuda": Toolkit("CUDA", "cuda", "the CUDA toolkit, which has nvcc", _cuda),
    "rocm": Toolkit("ROCm", "hip", "ROCm 6.3 or newer, with hipconfig and hipBLAS", _rocm),
    "vulkan": Toolkit(
        "Vulkan",
        "vulkan",
        "a Vulkan SDK of 2024 or later (from Debian 13 and Ubuntu 24.04 on: "
        "apt install glslc libvulkan-dev spirv-headers)",
        _vulkan,
    ),
    "metal": Toolkit("Metal", "metal", "Xcode's tools (xcode-select --install)", _metal),
}
