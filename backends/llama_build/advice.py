"""Whether the machine has a GPU that the installed build cannot use, and what would fix it."""

import os
from collections.abc import Sequence
from pathlib import Path

from backends.llama_build.cards import ROOT, Card, find_cards
from backends.llama_build.choices import GPU_VARIABLE, GpuChoice
from backends.llama_build.installed import EngineBuild, Probe, installed_build
from backends.llama_build.plan import listed
from backends.llama_build.toolkits import TOOLKITS

_ACCESS = {
    "cuda": "that `nvidia-smi` works and shows a CUDA as new as nvcc's, and CUDA_VISIBLE_DEVICES",
    "rocm": "that this user is in the groups `render` and `video`, and HIP_VISIBLE_DEVICES",
    "vulkan": "that a Vulkan driver is installed, and that this user is in the group `render`",
    "metal": "that this is not a virtual machine or a sandbox without Metal",
}


def unused_gpu(root: Path = ROOT) -> str | None:
    """Where there is no GPU, or none is wanted, llama.cpp is not loaded."""
    cards = [] if _wants_cpu() else find_cards(root)
    build = installed_build() if cards else None
    return advise(cards, build, build.probe(), root) if build else None


def advise(
    cards: Sequence[Card], build: EngineBuild, probe: Probe, root: Path = ROOT
) -> str | None:
    if probe.gpus or not cards or _wants_cpu():
        return None
    # A driver that is broken, or closed to this user, is no reason to give up its build.
    best = next(
        (name for name in build.backends if name == cards[0].vendor_backend), cards[0].backend
    )
    flag = f" --gpu {best}" if best in list(GpuChoice) else ""
    rebuild = f"run `podium engine build{flag}` (in a clone, `make engine`)"
    toolkit = TOOLKITS[best]
    fix = (
        f"To use it, {rebuild}."
        if toolkit.find(root)
        else f"Install {toolkit.needs}, and {rebuild}."
    )
    start = f"This machine has {listed(cards)}, but"
    if not probe.loads:
        return f"{start} llama.cpp does not load: {probe.last_words}. {fix}"
    if suitable := [name for name in build.backends if name in (best, "vulkan")]:
        words = f" ({probe.last_words})" if probe.last_words else ""
        return (
            f"{start} llama.cpp finds no GPU through {TOOLKITS[suitable[0]].label}{words}, so "
            f"models run on the CPU. Check {_ACCESS[suitable[0]]}. If those are right, {rebuild}."
        )
    return (
        f"{start} llama.cpp was built without {toolkit.label}, so models run on the CPU. {fix} "
        f"If the CPU is what you want, set {GPU_VARIABLE}=none."
    )


def _wants_cpu() -> bool:
    return os.environ.get(GPU_VARIABLE) == GpuChoice.NONE
