"""Makes torch report GPUs. A module that is moved to one takes its memory, and stays on the CPU."""

import os
from types import SimpleNamespace

import torch
from fake_gpu_ledger import FOLDER_VARIABLE, Ledger


def register(patch=setattr):
    ledger, kind = Ledger(os.environ[FOLDER_VARIABLE]), os.environ["FAKE_GPU_TORCH"]
    if kind == "mps":
        _report_mps(ledger, patch)
    else:
        _report_cuda(ledger, kind, patch)
    move = torch.nn.Module.to

    def to(module, *arguments, **options):
        device, *rest = arguments or [None]
        if not isinstance(device, torch.device) or device.type == "cpu":
            return move(module, *arguments, **options)
        # A weight that two modules share is moved once.
        weights = [weight for weight in module.parameters() if not hasattr(weight, "on_gpu")]
        if not ledger.take(device.index or 0, sum(weight.nbytes for weight in weights)):
            raise torch.OutOfMemoryError(f"{device} is out of memory")
        for weight in weights:
            weight.on_gpu = True
        return move(module, "cpu", *rest, **options)

    patch(torch.nn.Module, "to", to)


def _report_mps(ledger, patch):
    patch(torch.backends.mps, "is_available", lambda: True)
    patch(torch.backends.mps, "is_macos_or_newer", lambda *version: version <= (15, 0))
    patch(torch.mps, "recommended_max_memory", lambda: ledger.sizes[0])
    patch(torch.mps, "driver_allocated_memory", lambda: ledger.shares().get(os.getpid(), [0])[0])


def _report_cuda(ledger, kind, patch):
    def properties(device):
        return SimpleNamespace(
            major=7 if kind == "old-cuda" else 8,
            is_integrated=int(ledger.unified),
            total_memory=ledger.sizes[device.index],
        )

    def memory(device):
        if not (free := ledger.free_bytes(device.index)):
            raise RuntimeError("CUDA error: out of memory")
        return free, ledger.sizes[device.index]

    patch(torch.version, "hip", "6.4" if kind == "rocm" else None)
    patch(torch.cuda, "is_available", lambda: True)
    patch(torch.cuda, "device_count", lambda: len(ledger.sizes))
    patch(torch.cuda, "get_device_properties", properties)
    patch(torch.cuda, "mem_get_info", memory)
