"""The hardware that the figures belong to."""

import platform
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from backends.machine import usable_cores

BANDWIDTH_BYTES = 2**30  # far more than a processor's caches hold
BANDWIDTH_PASSES = 7
PEAK_SOURCE = Path(__file__).with_name("integer_peak.cpp")


@dataclass(frozen=True)
class Machine:
    processor: str
    system: str
    cores: int
    threads: int
    memory_bytes: int
    read_bytes_per_second: float
    instruction_set: str = ""
    multiply_adds_per_second: float = 0  # of 8-bit integers; 0 where it is not measured


def measure_machine(threads: int) -> Machine:
    system = f"{platform.system()} {platform.machine()}"
    memory = psutil.virtual_memory().total
    limits = _bandwidth(threads), *_integer_peak(threads)
    return Machine(_processor(), system, usable_cores(), threads, memory, *limits)


def _integer_peak(threads: int) -> tuple[str, float]:
    """With all threads at once. The loop compiles only for x86 processors with AVX2."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "integer_peak"
        command = ["c++", "-O2", "-march=native", str(PEAK_SOURCE), "-o", str(program)]
        if subprocess.run(command, capture_output=True, check=False).returncode:
            return "", 0
        with ThreadPoolExecutor(threads) as pool:
            run = partial(subprocess.check_output, text=True)
            found = [output.splitlines() for output in pool.map(run, [program] * threads)]
    return found[0][0], sum(float(rate) for _, rate in found)


def _bandwidth(threads: int) -> float:
    """The best pass of all threads reading at once. NumPy's `max` is SIMD and frees the GIL."""
    parts = np.array_split(np.ones(BANDWIDTH_BYTES // 4, np.uint32), threads)
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(BANDWIDTH_PASSES):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            seconds.append(time.perf_counter() - start)
    return BANDWIDTH_BYTES / min(seconds)


def _processor() -> str:
    if sys.platform == "darwin":
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.check_output(command, text=True).strip()
    named = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text(encoding="utf-8"))
    return named[1] if named else platform.machine()
