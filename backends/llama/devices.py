"""The GPUs that llama.cpp finds, and how much of their memory a model may plan with."""

import platform
from dataclasses import dataclass
from typing import Self

from backends.llama import native
from backends.machine import available_memory

CPU = "CPU"
# Drivers and kernels allocate on their own, beyond the buffers that a dry run counts.
LARGEST_MARGIN_BYTES, MARGIN_SHARE = 2**30, 0.1


@dataclass(frozen=True)
class Gpu:
    name: str
    unified: bool  # its memory is the machine's main memory
    free_bytes: int
    total_bytes: int

    @classmethod
    def measure(cls, device: int) -> Self:
        name = native.device_name(device).decode()
        free, total = native.device_memory(device)
        if not total:  # some drivers do not say, and llama.cpp then goes by main memory
            free = total = available_memory()
        # Metal calls every device a GPU with memory of its own.
        on_apple_silicon = name.startswith("MTL") and platform.machine() == "arm64"
        integrated = native.device_type(device) == native.DEVICE_TYPE_INTEGRATED_GPU
        return cls(name, integrated or on_apple_silicon, free, total)

    def usable_bytes(self, reclaimable_bytes: int = 0) -> int:
        margin = min(LARGEST_MARGIN_BYTES, int(self.total_bytes * MARGIN_SHARE))
        return max(0, min(self.free_bytes + reclaimable_bytes, self.total_bytes) - margin)


def is_gpu(device: int) -> bool:
    return native.device_type(device) in (native.DEVICE_TYPE_GPU, native.DEVICE_TYPE_INTEGRATED_GPU)
