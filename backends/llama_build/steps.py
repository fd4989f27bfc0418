"""A whole build: choose, compile, check and install."""

import os
import sys
import sysconfig
from collections.abc import Sequence

from backends.llama_build.advice import advise
from backends.llama_build.cards import Card, find_cards
from backends.llama_build.choices import GpuChoice
from backends.llama_build.errors import BuildError, CompileFailed
from backends.llama_build.installed import VERSION, EngineBuild, installed_build
from backends.llama_build.plan import BuildPlan, plan_build
from backends.llama_build.wheel import compile_wheel, install_wheel, kept_folder, probe_wheel

REBUILD = "`podium engine build` (in a clone, `make engine`)"


def rebuild(gpu: GpuChoice) -> None:
    """If it fails, the build that was installed stays."""
    cards = find_cards()
    _install(plan_build(gpu, cards), cards, reuse=False)


def ensure_built(gpu: GpuChoice) -> None:
    """Unless the choice says otherwise, any installed build stays: it may be someone's own."""
    if (build := installed_build()) and _suits(build, gpu):
        return
    cards = find_cards()
    plan = plan_build(gpu, cards)
    try:
        _install(plan, cards, reuse=True)
    except CompileFailed as error:
        if gpu is not GpuChoice.AUTO or plan.backend is None:
            raise
        _say(str(error))
        _install(BuildPlan(None, "for the CPU instead."), cards, reuse=True)


def describe_installed() -> list[str]:
    if (build := installed_build()) is None:
        raise BuildError(f"llama.cpp is not installed. Run {REBUILD}.")
    probe = build.probe()
    if not probe.loads:
        raise BuildError(f"{build}, does not load: {probe.last_words}. Run {REBUILD}.")
    found = f" It finds {', '.join(probe.gpus)}." if probe.gpus else ""
    return [f"The engine is {build}.{found}", *filter(None, [advise(find_cards(), build, probe)])]


def _suits(build: EngineBuild, gpu: GpuChoice) -> bool:
    if build.version.partition("+")[0] != VERSION:  # a prebuilt wheel may add +cu128
        return False
    if gpu is GpuChoice.NONE:
        return build.backends in ([], ["metal"])
    return gpu in (GpuChoice.AUTO, *build.backends)


def _install(plan: BuildPlan, cards: Sequence[Card], *, reuse: bool) -> None:
    if not os.access(packages := sysconfig.get_path("platlib"), os.W_OK):
        raise BuildError(f"This user cannot write to {packages}. Build as the one who owns it.")
    _say(f"Building llama.cpp {plan.explanation}")
    try:
        folder = kept_folder(plan, cards)
        wheel = next(folder.glob("*.whl"), None) if reuse else None
        if wheel and probe_wheel(wheel).loads:
            _say(f"This machine has compiled it before, into {folder}.")
        else:
            wheel = compile_wheel(plan, folder)
    except OSError as error:
        raise BuildError(f"{error}. Set XDG_CACHE_HOME to a folder to build in.") from error
    install_wheel(wheel)


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
