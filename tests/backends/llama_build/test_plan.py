import platform

import pytest

from backends.llama_build.cards import find_cards
from backends.llama_build.choices import GpuChoice
from backends.llama_build.errors import BuildError
from backends.llama_build.plan import plan_build
from tests.support.gpu_drivers import add_render_node, write_programs


def plan(root, gpu=GpuChoice.AUTO):
    return plan_build(gpu, find_cards(root), root)


@pytest.mark.parametrize(
    ("programs", "turned_on", "said"),
    [
        ("", None, "for the CPU: no GPU was found"),
        ("nvcc hipconfig glslc", None, "for the CPU: no GPU was found"),
        ("nvidia-smi:broken nvcc", None, "for the CPU: no GPU was found"),
        ("nvidia-smi nvcc glslc", "GGML_CUDA", "for CUDA: found NVIDIA GeForce RTX 4090."),
        ("nvidia-smi:two nvcc", "GGML_CUDA", "for CUDA: found NVIDIA H100 (x2)."),
        ("nvidia-smi rocminfo nvcc hipconfig", "GGML_CUDA", "for CUDA"),
        ("nvidia-smi glslc", "GGML_VULKAN", "RTX 4090, but no compiler for CUDA."),
        ("nvidia-smi hipconfig", None, "but no compiler for CUDA. Install the CUDA toolkit"),
        ("rocminfo hipconfig nvcc", "GGML_HIP", "for ROCm: found Radeon RX 7900 XTX."),
        ("rocminfo glslc", "GGML_VULKAN", "for Vulkan: found Radeon RX 7900 XTX, but"),
        ("rocminfo hipconfig:old", None, "Install ROCm 6.3 or newer"),
        ("rocminfo hipconfig:old glslc", "GGML_VULKAN", "no compiler for ROCm"),
        ("rocminfo:small hipconfig", None, "for the CPU: no GPU was found"),
        ("vulkaninfo glslc", "GGML_VULKAN", "found Intel(R) Arc(tm) A770 Graphics (DG2)."),
        ("vulkaninfo", None, "apt install glslc"),
        ("vulkaninfo:integrated glslc", None, "for the CPU: no GPU was found"),
    ],
)
def test_a_backend_needs_both_a_card_and_a_compiler(machine, programs, turned_on, said):
    chosen = plan(machine(*programs.split()))

    assert chosen.settings.defines == ({turned_on: "ON"} if turned_on else {})
    assert said in chosen.explanation


@pytest.mark.parametrize(
    ("node", "names"),
    [
        ({"vendor": "0x1002"}, ["an AMD GPU"]),
        ({"vendor": "0x1002", "compute_units": 40}, ["an AMD GPU"]),
        ({"vendor": "0x1002", "compute_units": 2}, []),
        ({"vendor": "0x10de"}, ["an NVIDIA GPU that nvidia-smi does not list"]),
        ({"vendor": "0x8086"}, ["an Intel GPU"]),
        ({"vendor": "0x8086", "slot": "0000:00:02.0"}, []),
        ({"vendor": "0x1af4"}, []),  # a virtual machine's
    ],
)
def test_a_card_with_no_tools_is_found_unless_the_cpu_is_likely_faster(machine, node, names):
    root = machine()
    add_render_node(root, **node)

    assert [(card.name, card.backend) for card in find_cards(root)] == [
        (name, "vulkan") for name in names
    ]


def test_toolkits_are_found_where_their_installers_leave_them_off_path(machine):
    root = machine("hipconfig:old")
    write_programs(root / "opt/rocm/bin", "rocminfo", "hipconfig")
    assert plan(root).settings.environment == {
        "HIPCXX": "/rocm/llvm/bin/clang",
        "HIP_PATH": "/rocm",
    }

    write_programs(root / "usr/lib/wsl/lib", "nvidia-smi")
    write_programs(root / "usr/local/cuda/bin", "nvcc")
    assert plan(root).settings.environment == {
        "CUDACXX": str(root / "usr/local/cuda/bin/nvcc"),
        "CUDAToolkit_ROOT": str(root / "usr/local/cuda"),
    }


def test_a_toolkit_that_a_variable_names_wins_over_the_one_on_path(machine, monkeypatch):
    root = machine("nvidia-smi", "nvcc")
    assert plan(root).settings.environment == {"CUDACXX": str(root / "bin/nvcc")}

    write_programs(root / "cuda 13/bin", "nvcc")
    monkeypatch.setenv("CUDA_HOME", str(root / "cuda 13"))
    assert plan(root).settings.environment["CUDAToolkit_ROOT"] == str(root / "cuda 13")


def test_vulkan_headers_that_are_too_old_count_as_none(machine, monkeypatch):
    root = machine("vulkaninfo", "glslc")
    for home, extension in [("usr", "VK_EXT_shader_object"), ("sdk", "VK_EXT_layer_settings")]:
        (folder := root / home / "include/vulkan").mkdir(parents=True)
        (folder / "vulkan_core.h").write_text(f"#define {extension} 1\n")

    assert plan(root).backend is None
    assert "Install a Vulkan SDK of 2024 or later" in plan(root).explanation
    monkeypatch.setenv("VULKAN_SDK", str(root / "sdk"))
    assert plan(root).backend == "vulkan"


def test_what_the_user_names_wins(machine, monkeypatch):
    root = machine("nvidia-smi", "nvcc", "glslc")

    assert plan(root, GpuChoice.NONE).settings.defines == {}
    assert plan(root, GpuChoice.VULKAN).settings.defines == {"GGML_VULKAN": "ON"}
    with pytest.raises(BuildError, match=r"no compiler for ROCm\. Install ROCm"):
        plan(root, GpuChoice.ROCM)
    monkeypatch.setenv("CMAKE_ARGS", "-DGGML_CUDA_FA_ALL_QUANTS=on")
    assert plan(root).backend == "cuda"
    for flag in ("-DGGML_SYCL=on", "-DGGML_CUDA=off"):
        monkeypatch.setenv("CMAKE_ARGS", f"-DGGML_NATIVE=off {flag}")
        assert plan(root).settings.defines == {}
        assert flag in plan(root).explanation
    assert plan(root, GpuChoice.NONE).settings.defines == {}
    monkeypatch.setenv("CMAKE_ARGS", "-DGGML_CUDA=on")
    with pytest.raises(BuildError, match="CMAKE_ARGS has -DGGML_CUDA=on"):
        plan(root, GpuChoice.NONE)


def test_a_mac_gets_metal_whatever_tools_it_has(machine, monkeypatch):
    root = machine("vulkaninfo", "glslc")
    monkeypatch.setattr(platform, "system", lambda: "Darwin")

    assert plan(root).settings.defines == {}
    assert "Metal" in plan(root).explanation
    with pytest.raises(BuildError, match="not for vulkan"):
        plan(root, GpuChoice.VULKAN)
