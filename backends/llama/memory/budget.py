"""The memory that a model may plan with, and the longest cache that fits in it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from backends.llama.devices import CPU, Gpu
from backends.llama.memory.breakdown import Breakdown
from backends.protocol import worker_pb2 as pb
from backends.protocol.memory import ram_bytes

# Of the main memory that a load leaves. The rest is for checkpoints, and for other programs.
CACHE_SHARE = 0.75
CELL_STEP = 1024
PROBE_CELLS = 32768
BACK_OFF = 0.95


@dataclass(frozen=True)
class DeviceBudget:
    ram_bytes: int
    gpu_bytes: Mapping[str, int]
    unified: frozenset[str] = frozenset()  # what these GPUs hold counts against main memory too

    @classmethod
    def of(
        cls, ram_bytes: int, gpus: Sequence[Gpu], reclaimable: Mapping[str, int]
    ) -> "DeviceBudget":
        usable = {gpu.name: gpu.usable_bytes(reclaimable.get(gpu.name, 0)) for gpu in gpus}
        return cls(ram_bytes, usable, frozenset(gpu.name for gpu in gpus if gpu.unified))

    def less(self, memory: pb.MemoryEstimate) -> "DeviceBudget":
        used = {gpu.name: gpu.used_bytes for gpu in memory.gpus}
        usable = {name: max(0, size - used.get(name, 0)) for name, size in self.gpu_bytes.items()}
        return replace(self, ram_bytes=self.ram_bytes - ram_bytes(memory), gpu_bytes=usable)

    def spare(self, usage: Breakdown) -> dict[str, int]:
        """What is left of each device, main memory included. Below 0 it does not fit."""
        total = usage.total
        in_ram = sum(total[name] for name in (CPU, *self.unified))
        on_gpus = {name: size - total[name] for name, size in self.gpu_bytes.items()}
        return on_gpus | {CPU: self.ram_bytes - in_ram}

    def tightest(self, usage: Breakdown) -> str:
        """The device that is most overdrawn."""
        spare = self.spare(usage)
        return min(spare, key=spare.__getitem__)

    def for_cache(self, loaded: Breakdown) -> "DeviceBudget":
        kept = int(max(0, self.spare(loaded)[CPU]) * (1 - CACHE_SHARE))
        return replace(self, ram_bytes=self.ram_bytes - kept)


def estimate_cells(
    budget: DeviceBudget, usage: Callable[[int], Breakdown], least: int, most: int
) -> int:
    """About how many cells fit, from `least` to `most`: memory grows in line with them."""
    probe = min(most, max(PROBE_CELLS, 2 * least))
    if probe <= least:
        return least
    near, far = budget.spare(usage(least)), budget.spare(usage(probe))
    reaches = [
        least + near[name] * (probe - least) // (near[name] - far[name])
        for name in near
        if near[name] > far[name]
    ]
    reach = min(reaches, default=most)
    return most if reach >= most else max(least, _round_down(reach))


def verify_cells(
    budget: DeviceBudget, usage: Callable[[int], Breakdown], least: int, cells: int
) -> int:
    """`cells`, or as many fewer as a dry run confirms."""
    while cells > least and min(budget.spare(usage(cells)).values()) < 0:
        cells = max(least, _round_down(int(cells * BACK_OFF)))
    return cells


def _round_down(cells: int) -> int:
    return cells - cells % CELL_STEP
