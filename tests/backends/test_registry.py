from pathlib import Path

import pytest

from backends.registry import external_backend, find_backend

ATTACHED = [external_backend(name, "host:1", Path()) for name in ("vllm", "rocm-whisper")]


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("cuda12-llama-cpp", "llama-cpp"),
        ("CPU-llama-cpp", "llama-cpp"),
        ("cuda13-nvidia-l4t-arm64-llama-cpp-development", "llama-cpp"),
        ("intel-sycl-f16-llama-cpp", "llama-cpp"),
        ("metal-darwin-arm64-llama-cpp", "llama-cpp"),
        ("llama-cpp-avx2", "llama-cpp"),
        ("vulkan-whisper", "whisper"),
        ("piper-development", "piper"),
        ("rocm-rerankers", "transformers"),
        ("intel-diffusers", "diffusers"),
        ("cuda12-vllm", "vllm"),
        ("rocm-whisper", "rocm-whisper"),
        ("cuda12-ik-llama-cpp", None),
        ("cuda12-faster-whisper", None),
        ("llama-cpp-quantization", None),
        ("cuda12", None),
    ],
)
def test_a_backend_is_found_by_the_name_of_any_of_its_builds(written, name):
    assert getattr(find_backend(written, ATTACHED), "name", None) == name
