"""GPUs with a stated memory for llama.cpp or torch, so that placement runs on any machine."""

import os
from pathlib import Path

from tests.support.gpu.fake_gpu_ledger import FOLDER_VARIABLE, Ledger


def fake_gpus(folder, *sizes_in_bytes, unified=False):
    """The variables with which a process, and its children, find the GPUs TEST0, TEST1...

    All processes that are given the same folder share the GPUs' memory.
    """
    Ledger.create(Path(folder), sizes_in_bytes, unified)
    paths = [str(Path(__file__).with_name("gpu")), os.environ.get("PYTHONPATH")]
    return {FOLDER_VARIABLE: str(folder), "PYTHONPATH": os.pathsep.join(filter(None, paths))}


def fake_torch_gpus(folder, *sizes_in_bytes, kind="cuda", unified=False):
    """The same for torch in place of llama.cpp. `kind` is cuda, old-cuda, rocm or mps.

    Only weights count as held. An old-cuda GPU has no bfloat16.
    """
    return fake_gpus(folder, *sizes_in_bytes, unified=unified) | {"FAKE_GPU_TORCH": kind}


def held_bytes(folder, pid=None):
    """What is allocated on each GPU: by all living processes, or by one."""
    ledger = Ledger(folder)
    shares = [share for owner, share in ledger.shares().items() if pid in (None, owner)]
    return [sum(share[gpu] for share in shares) for gpu in range(len(ledger.sizes))]
