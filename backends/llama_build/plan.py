"""Chooses what to build llama.cpp for, and says why."""

import os
import platform
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from backends.llama_build.cards import ROOT, Card
from backends.llama_build.choices import GpuChoice
from backends.llama_build.errors import BuildError
from backends.llama_build.toolkits import TOOLKITS, BuildSettings

_BACKEND_FLAG = re.compile(
    r"-D ?GGML_(CUDA|HIP|VULKAN|METAL|SYCL|MUSA|CANN|OPENCL)(:BOOL)?=(?P<value>\w+)"
)
_CMAKE_FALSE = ("OFF", "0", "FALSE", "NO", "N")


@dataclass(frozen=True)
class BuildPlan:
    backend: str | None  # a key of TOOLKITS, if it was Podium that turned one on
    explanation: str  # follows "Building llama.cpp"
    settings: BuildSettings = BuildSettings()  # noqa: RUF009  (it is frozen)


def plan_build(gpu: GpuChoice, cards: Sequence[Card], root: Path = ROOT) -> BuildPlan:
    if platform.system() == "Darwin":
        if gpu not in (GpuChoice.AUTO, GpuChoice.NONE):
            raise BuildError(f"A Mac builds for Metal, and not for {gpu}. Leave the choice out.")
        return BuildPlan(None, "for Metal, as on every Mac.")
    flags = list(_BACKEND_FLAG.finditer(os.environ.get("CMAKE_ARGS", "")))
    if gpu is GpuChoice.NONE:
        if on := [flag[0] for flag in flags if flag["value"].upper() not in _CMAKE_FALSE]:
            raise BuildError(f"CMAKE_ARGS has {on[0]}. Take that out to build for the CPU alone.")
        return BuildPlan(None, "for the CPU alone, as asked.")
    if gpu is not GpuChoice.AUTO:
        toolkit = TOOLKITS[gpu]
        if settings := toolkit.find(root):
            return BuildPlan(gpu, f"for {toolkit.label}, as asked.", settings)
        raise BuildError(f"There is no compiler for {toolkit.label}. Install {toolkit.needs}.")
    if flags:
        return BuildPlan(None, f"as CMAKE_ARGS says ({' '.join(flag[0] for flag in flags)}).")
    if not cards:
        return BuildPlan(None, "for the CPU: no GPU was found for CUDA, ROCm or Vulkan.")

    best = TOOLKITS[cards[0].backend]
    if settings := best.find(root):
        return BuildPlan(cards[0].backend, f"for {best.label}: found {listed(cards)}.", settings)
    lack = f"found {listed(cards)}, but no compiler for {best.label}."
    if settings := TOOLKITS["vulkan"].find(root):
        return BuildPlan("vulkan", f"for Vulkan: {lack}", settings)
    return BuildPlan(None, f"for the CPU: {lack} Install {best.needs}, and build again.")


def listed(cards: Sequence[Card]) -> str:
    counts = Counter(card.name for card in cards)
    return ", ".join(name + (f" (x{count})" if count > 1 else "") for name, count in counts.items())
