"""Chooses a torch model's device and dtype, and measures the memory there."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from backends.machine import available_memory
from backends.protocol import worker_pb2 as pb
from backends.protocol.load_warnings import OptionWarning
from backends.skeleton.errors import CannotLoad

log = logging.getLogger(__name__)

# For what no estimate counts: the driver's kernels, cuBLAS's workspace, and the allocator's gaps.
GPU_MARGIN_BYTES = 512 * 2**20
CPU = torch.device("cpu")


@dataclass(frozen=True)
class TorchGpu:
    name: str  # llama.cpp's, so that the controller sees one device whatever the engine
    unified: bool
    free_bytes: int
    total_bytes: int


@dataclass(frozen=True)
class TorchPlacement:
    device: torch.device
    dtype: torch.dtype
    usable_bytes: int  # the most that the model can have there
    gpu: TorchGpu | None = None
    warnings: tuple[str, ...] = ()

    def locate(self, estimate: pb.MemoryEstimate) -> pb.MemoryEstimate:
        """Add to an estimate where its `gpu_bytes` lie."""
        numbers = str(self.dtype).removeprefix("torch.")
        where = self.gpu.name if self.gpu else "the CPU"
        estimate.placement = f"all layers on {where}, as {numbers}"
        if gpu := self.gpu:
            estimate.free_gpu_bytes = gpu.free_bytes
            estimate.gpus.add(
                name=gpu.name,
                unified=gpu.unified,
                used_bytes=estimate.gpu_bytes,
                free_bytes=gpu.free_bytes,
            )
        return estimate


def choose_place(
    request: pb.LoadRequest,
    needed_bytes: Callable[[int], int],
    saved: torch.dtype | None,
    forced: torch.dtype | None = None,
) -> TorchPlacement:
    """The first GPU that holds the model, or else the CPU. A placement in the YAML wins.

    `needed_bytes` gives the least that the model takes, from the bytes in one of its numbers.
    `saved` is the type in its files, and `forced` a type that the YAML names.
    """
    placement = request.placement
    ram_bytes = request.budget.ram_bytes if request.HasField("budget") else available_memory()
    is_pinned = placement.HasField("gpu_layers") or placement.HasField("main_gpu")
    shortfalls = []
    for device in _candidates(placement):
        gpu = measure(device)
        dtype = forced or choose_dtype(device, not placement.full_precision, saved)
        reclaimable = request.budget.reclaimable_bytes.get(gpu.name, 0)
        usable_bytes = min(gpu.free_bytes + reclaimable, gpu.total_bytes)
        if is_pinned or (needed := needed_bytes(dtype.itemsize)) <= usable_bytes:
            warnings = () if forced else tuple(_overflow_warnings(gpu, saved, dtype))
            usable_bytes = min(usable_bytes, ram_bytes) if gpu.unified else usable_bytes
            return TorchPlacement(device, dtype, usable_bytes, gpu, warnings)
        shortfalls.append(
            f"{format_bytes(needed)} on {gpu.name}, which has {format_bytes(usable_bytes)}"
        )
    if not shortfalls:
        return TorchPlacement(CPU, forced or torch.float32, ram_bytes)
    # 32 bits are faster on most CPUs, but what overflows a GPU may overflow main memory in them.
    halve = not placement.full_precision and needed_bytes(torch.float32.itemsize) > ram_bytes
    warning = (
        f"The model runs on the CPU, which is slow: it needs {', and '.join(shortfalls)}. "
        "Use a smaller model or a GGUF file, or set gpu_layers: 0 to choose the CPU."
    )
    dtype = forced or (torch.bfloat16 if halve else torch.float32)
    return TorchPlacement(CPU, dtype, ram_bytes, warnings=(OptionWarning("gpu_layers", warning),))


def forget_reclaimable(request: pb.LoadRequest) -> None:
    """By the time of a Load, what the controller meant to unload is free, and would count twice."""
    if request.HasField("budget"):
        request.budget.reclaimable_bytes.clear()


def choose_device(placement: pb.Placement) -> torch.device:
    """Where a model goes if it fits."""
    return next(_candidates(placement), CPU)


def choose_dtype(
    device: torch.device, half_precision: bool, saved: torch.dtype | None
) -> torch.dtype:
    if device.type == "cpu" or not half_precision:
        return torch.float32
    # A model that was trained in bfloat16 can overflow float16.
    return torch.bfloat16 if saved == torch.bfloat16 and _has_bfloat16(device) else torch.float16


def measure(device: torch.device) -> TorchGpu:
    if device.type == "mps":
        # Metal tells only this process's share. The controller counts the rest as main memory.
        total = torch.mps.recommended_max_memory()
        return TorchGpu("MTL0", True, max(0, total - torch.mps.driver_allocated_memory()), total)
    name = f"{'ROCm' if torch.version.hip else 'CUDA'}{device.index}"
    properties = torch.cuda.get_device_properties(device)
    try:
        free, _ = torch.cuda.mem_get_info(device)
    except RuntimeError as error:  # measuring takes a context, for which a full GPU has no room
        log.warning("%s counts as full, since it cannot be measured: %s", name, error)
        free = 0
    usable = (max(0, size - GPU_MARGIN_BYTES) for size in (free, properties.total_memory))
    return TorchGpu(name, bool(properties.is_integrated), *usable)


def format_bytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def _candidates(placement: pb.Placement) -> Iterator[torch.device]:
    if placement.HasField("gpu_layers") and placement.gpu_layers == 0:
        return
    if torch.cuda.is_available():
        if placement.main_gpu >= (count := torch.cuda.device_count()):
            raise CannotLoad(
                f"main_gpu is {placement.main_gpu}, but the GPUs here are numbered 0 to "
                f"{count - 1}. Choose one of them.",
                keys=["main_gpu"],
            )
        yield from (torch.device("cuda", index) for index in range(placement.main_gpu, count))
    elif torch.backends.mps.is_available():
        yield torch.device("mps")
    elif placement.gpu_layers:
        log.info("gpu_layers is set, but torch finds no GPU. The model runs on the CPU.")


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "mps":
        return bool(torch.backends.mps.is_macos_or_newer(14, 0))
    # torch's own test looks only at the current GPU, and accepts slow emulation.
    return bool(torch.version.hip) or torch.cuda.get_device_properties(device).major >= 8


def _overflow_warnings(
    gpu: TorchGpu, saved: torch.dtype | None, dtype: torch.dtype
) -> Iterator[str]:
    if (saved, dtype) == (torch.bfloat16, torch.float16):
        yield (
            f"The model was saved in bfloat16, which {gpu.name} lacks, so it runs in float16. "
            "If its output is garbled or blank, set f16: false."
        )
