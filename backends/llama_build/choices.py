"""What a user may ask a build for. Every command imports this, so it stays light."""

from enum import StrEnum

GPU_VARIABLE = "PODIUM_GPU"


class GpuChoice(StrEnum):
    AUTO = "auto"
    CUDA = "cuda"
    ROCM = "rocm"
    VULKAN = "vulkan"
    NONE = "none"
