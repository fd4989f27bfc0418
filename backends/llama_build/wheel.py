"""Compiles llama-cpp-python into a wheel, and keeps it for the next environment on this machine."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from backends.llama_build.cards import Card
from backends.llama_build.errors import BuildError, CompileFailed
from backends.llama_build.installed import LIBRARIES, PACKAGE, VERSION, EngineBuild, Probe
from backends.llama_build.plan import BuildPlan
from backends.llama_build.progress import CompileProgress

LEAN_BUILD = Path(__file__).with_name("lean.cmake")
PIP = (sys.executable, "-P", "-m", "pip")  # -P keeps the current folder's modules from it
COMPILER_VARIABLES = ("CMAKE_ARGS", "CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS")
BYTES_PER_JOB = 2 * 2**30  # what nvcc takes for a large file
# Not "Could NOT find" or "fatal" alone: a sound build says those of NCCL, OpenMP and git.
_FAULT = re.compile(r"(?<!-W)error\b|nvcc fatal|Killed", re.IGNORECASE)
SHOWN_LINES = 12


def kept_folder(plan: BuildPlan, cards: Sequence[Card]) -> Path:
    """pip's own cache would give back its last build, whatever the flags and the processor."""
    variables = [os.environ.get(name) for name in COMPILER_VARIABLES]
    inputs = (plan.settings, list(cards), variables, _processor(), LEAN_BUILD.read_bytes())
    digest = hashlib.sha256(ascii(inputs).encode()).hexdigest()[:16]
    try:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    except RuntimeError as error:
        raise OSError("This user has no home folder") from error
    return cache / "podium" / "engine" / f"{VERSION}-{digest}"


def compile_wheel(plan: BuildPlan, folder: Path) -> Path:
    """A wheel gets its place in `folder` only once it is known to load."""
    if not (os.environ.get("CXX") or any(map(shutil.which, ("c++", "g++", "clang++")))):
        raise BuildError(
            "There is no C++ compiler. Install one (on Debian or Ubuntu: apt install "
            "build-essential), or use a prebuilt wheel, as docs/guides/install.md describes."
        )
    folder.mkdir(parents=True, exist_ok=True)
    log = folder / "build.log"
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        print("Fetching its source.", file=sys.stderr, flush=True)
        if _run_pip(plan, scratch, log):
            raise CompileFailed(f"The build failed:\n{_first_fault(log)}\nThe whole log is {log}.")
        (wheel,) = Path(scratch).glob("*.whl")
        if not (probe := probe_wheel(wheel)).loads:
            raise CompileFailed(f"llama.cpp compiled, but does not load: {probe.last_words}.")
        return wheel.replace(folder / wheel.name)


def probe_wheel(wheel: Path) -> Probe:
    if not zipfile.is_zipfile(wheel):  # as after a power cut
        return Probe((), False, f"{wheel} is damaged")
    # Beside the wheel, since a temporary folder may forbid running code.
    with tempfile.TemporaryDirectory(dir=wheel.parent) as scratch, zipfile.ZipFile(wheel) as files:
        files.extractall(scratch, [name for name in files.namelist() if name.startswith(LIBRARIES)])
        return EngineBuild(VERSION, Path(scratch, LIBRARIES)).probe()


def install_wheel(wheel: Path) -> None:
    # By name, since a later upgrade takes a package that was installed by path for another one.
    source = (
        "--no-index",
        "--find-links",
        wheel.parent.absolute().as_uri(),
        f"{PACKAGE}=={VERSION}",
    )
    command = [*PIP, "--isolated", "install", "--force-reinstall", "--no-deps", *source]
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode:
        raise BuildError(f"pip could not install {wheel}:\n{done.stderr.decode(errors='replace')}")


def _run_pip(plan: BuildPlan, destination: str, log: Path) -> int:
    defines = {"CMAKE_PROJECT_INCLUDE": LEAN_BUILD, **plan.settings.defines}
    command = [*PIP, "wheel", "--verbose", "--no-deps", "--no-cache-dir", "--no-binary", PACKAGE]
    command += [f"--config-settings=cmake.define.{name}={value}" for name, value in defines.items()]
    command += ["--wheel-dir", destination, f"{PACKAGE}=={VERSION}"]
    environment = {"CMAKE_BUILD_PARALLEL_LEVEL": str(_jobs()), **os.environ}
    environment |= {**plan.settings.environment, "SKBUILD_CMAKE_VERBOSE": "false"}
    progress = CompileProgress(sys.stderr)
    with (
        log.open("wb", buffering=0) as file,
        subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as pip,
    ):
        try:
            for line in pip.stdout or ():
                file.write(line)
                progress.feed(line.decode(errors="replace"))
        finally:
            progress.finish()
    return pip.returncode


def _first_fault(log: Path) -> str:
    """The end of the log is pip's, and says only that something failed."""
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines()
    faults = (index for index, line in enumerate(lines) if _FAULT.search(line))
    return "\n".join(lines[next(faults, -SHOWN_LINES) :][:SHOWN_LINES])


def _jobs() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, min(cpus, round(memory / BYTES_PER_JOB)))


def _processor() -> list[str]:
    """A build is for the processor that made it, and a home folder may be shared."""
    if not (cpuinfo := Path("/proc/cpuinfo")).exists():
        return [platform.node(), platform.machine()]
    return re.findall(r"^(?:flags|Features).*", cpuinfo.read_text(encoding="utf-8"), re.M)[:1]
