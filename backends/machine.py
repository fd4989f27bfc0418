"""The cores and memory that this process may really use, which in a container is not all."""

import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import psutil

ROOT = Path("/")
# Of the fastest core's capacity. The middle cores of a chip with three kinds have more.
EFFICIENCY_SHARE = 0.75


def usable_cores(root: Path = ROOT) -> int:
    """Physical performance cores within the affinity mask and the CPU quota.

    More threads only contend, and every step waits for a thread on a slow core.
    """
    if not hasattr(os, "sched_getaffinity"):
        return _apple_performance_cores(root) or psutil.cpu_count(logical=False) or 1
    cpus = root / "sys/devices/system/cpu"
    allowed = os.sched_getaffinity(0)
    fast = allowed & (_intel_performance_cpus(root) or _arm_performance_cpus(cpus))
    cores = {
        _read(cpus / f"cpu{cpu}/topology/thread_siblings_list") or str(cpu)
        for cpu in fast or allowed
    }
    return max(1, min([len(cores), *_cpu_quotas(root)]))


def available_memory(root: Path = ROOT) -> int:
    return max(0, min([psutil.virtual_memory().available, *_memory_headrooms(root)]))


def total_memory(root: Path = ROOT) -> int:
    return min([psutil.virtual_memory().total, *(limit for _, limit in _memory_limits(root))])


def _apple_performance_cores(root: Path) -> int:
    command = [str(root / "usr/sbin/sysctl"), "-n", "hw.perflevel0.physicalcpu"]
    try:
        return int(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    except (OSError, subprocess.CalledProcessError, ValueError):
        return 0


def _intel_performance_cpus(root: Path) -> set[int]:
    """Only a hybrid CPU has this list, which reads like 0-7,16."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", _read(root / "sys/devices/cpu_core/cpus"))
    return {cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)}


def _arm_performance_cpus(cpus: Path) -> set[int]:
    """All but the slowest kind, if that is much slower."""
    capacities = {
        int(path.parent.name.removeprefix("cpu")): int(text)
        for path in cpus.glob("cpu[0-9]*/cpu_capacity")
        if (text := _read(path)).isdigit()
    }
    if not capacities:
        return set()
    # Cores of one kind differ a little, by their clocks.
    limit = min(1.1 * min(capacities.values()), EFFICIENCY_SHARE * max(capacities.values()))
    return {cpu for cpu, capacity in capacities.items() if capacity > limit}


def _cpu_quotas(root: Path) -> Iterator[int]:
    for group in _control_groups(root, "cpu"):
        version_1 = f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        quota, _, period = (_read(group / "cpu.max") or version_1).partition(" ")
        if quota.isdigit():
            yield int(quota) // int(period)


def _memory_headrooms(root: Path) -> Iterator[int]:
    for group, limit in _memory_limits(root):
        # The group's own usage figure counts the page cache, which the kernel gives back.
        usage = dict(line.split() for line in _read(group / "memory.stat").splitlines())
        yield limit - int(usage.get("anon", usage.get("total_rss", 0)))


def _memory_limits(root: Path) -> Iterator[tuple[Path, int]]:
    for group in _control_groups(root, "memory"):
        limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        if limit.isdigit():
            yield group, int(limit)


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """The process's control groups and their ancestors, in both versions of the hierarchy."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for ancestor in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / ancestor


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="surrogateescape").strip()
    except OSError:
        return ""
