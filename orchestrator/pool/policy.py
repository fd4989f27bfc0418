"""The pool's limits, and the memory footprint that counts against them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from backends.protocol.memory import ANY_GPU

# Python, the engine's code and the vocabulary, beside what the worker's estimate counts.
WORKER_OVERHEAD_BYTES = 150_000_000


@dataclass(frozen=True)
class PoolPolicy:
    max_models: int = 0  # 0 is no limit
    max_memory_bytes: int = 0  # 0 is whatever is free
    idle_seconds: float = 0  # 0 never unloads a model for being idle
    room_seconds: float = 120  # how long a load waits for busy models to finish
    hang_seconds: float = 20
    max_queue: int = 256  # running and waiting requests of one model


@dataclass(frozen=True)
class MemoryFootprint:
    ram_bytes: int = 0
    gpu_bytes: int = 0  # on all GPUs
    models: int = 0
    by_gpu: Mapping[str, int] = field(default_factory=dict, hash=False)  # of gpu_bytes
    # What lies on unified GPUs. It counts against two limits, so ram_bytes and gpu_bytes have it.
    unified_bytes: int = field(default=0, compare=False)

    def __post_init__(self) -> None:
        if self.gpu_bytes and not self.by_gpu:
            object.__setattr__(self, "by_gpu", {ANY_GPU: self.gpu_bytes})

    def __add__(self, other: "MemoryFootprint") -> "MemoryFootprint":
        by_gpu = Counter(self.by_gpu) + Counter(other.by_gpu)
        return MemoryFootprint(
            self.ram_bytes + other.ram_bytes, by_gpu.total(), self.models + other.models, by_gpu
        )

    def less(self, other: "MemoryFootprint") -> "MemoryFootprint":
        by_gpu = Counter(self.by_gpu) - Counter(other.by_gpu)
        ram_bytes = max(0, self.ram_bytes - other.ram_bytes)
        return MemoryFootprint(
            ram_bytes, by_gpu.total(), max(0, self.models - other.models), dict(by_gpu)
        )

    def __bool__(self) -> bool:
        return bool(self.ram_bytes or self.gpu_bytes or self.models)
