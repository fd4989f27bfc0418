import os
import platform

import pytest

from tests.support.gpu_drivers import write_programs


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Gives the root of a Linux machine that has the named programs and no others."""
    for name in list(os.environ):
        if name.startswith(("CMAKE_", "CUDA", "HIP", "ROCM_", "VULKAN_", "PODIUM_GPU")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(platform, "system", lambda: "Linux")

    def having(*programs):
        monkeypatch.setenv("PATH", write_programs(tmp_path / "bin", *programs))
        return tmp_path

    return having
