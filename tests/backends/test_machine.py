import os
from types import SimpleNamespace

import psutil
import pytest

from backends.machine import available_memory, usable_cores

V2 = "0::/pod/app\n"
V1 = "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n1:name=systemd:/\n"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Four cores of two threads each, and 9000 free bytes."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=9000))

    def build(groups, limits):
        files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
        for cpu in range(8):
            siblings = f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
            files[siblings] = f"{cpu % 4},{cpu % 4 + 4}"
        return write_tree(tmp_path, files | {"proc/self/cgroup": groups})

    return build


@pytest.mark.parametrize(
    ("groups", "limits", "cores"),
    [
        ("", {}, 4),
        (V2, {"pod/app/cpu.max": "max 100000"}, 4),
        (V2, {"pod/app/cpu.max": "250000 100000"}, 2),
        (V2, {"pod/app/cpu.max": "50000 100000"}, 1),
        (V2, {"pod/app/cpu.max": "900000 100000", "pod/cpu.max": "300000 100000"}, 3),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 1000}, 4),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": 2000, "cpu,cpuacct/cpu.cfs_period_us": 1000}, 2),
    ],
)
def test_cores_are_physical_and_within_the_quota(machine, groups, limits, cores):
    assert usable_cores(machine(groups, limits)) == cores


def test_cores_are_within_the_affinity_mask(machine, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 4, 1})
    assert usable_cores(machine("", {})) == 2


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


@pytest.mark.parametrize(
    ("mask", "quota", "cores"),
    [(range(14), "max", 3), (range(14), 2, 2), ({0, 1, 8, 9}, "max", 1), ({8, 9}, "max", 2)],
)
def test_a_hybrid_intel_counts_its_performance_cores(tmp_path, monkeypatch, mask, quota, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(mask), raising=False)
    files = {"sys/devices/cpu_core/cpus": "0-3,4,5", "proc/self/cgroup": "0::/"}
    files["sys/fs/cgroup/cpu.max"] = f"{quota} 1"
    for cpu in range(14):
        siblings = f"{cpu & ~1}-{cpu | 1}" if cpu < 6 else cpu
        files[f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"] = siblings
    assert usable_cores(write_tree(tmp_path, files)) == cores


@pytest.mark.parametrize(
    ("capacities", "mask", "cores"),
    [
        ([414] * 4 + [1024] * 4, range(8), 4),
        ([280] * 4 + [760] * 3 + [1024], range(8), 4),
        ([718, 718, 731, 731, 997, 1017, 1024], range(7), 3),
        ([900] * 6 + [1024] * 2, range(8), 8),
        ([1024] * 4, range(4), 4),
        ([414] * 4 + [1024] * 4, range(6), 2),
        ([414] * 4 + [1024] * 4, range(3), 3),
    ],
)
def test_arm_leaves_out_only_its_efficiency_cores(tmp_path, monkeypatch, capacities, mask, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(mask), raising=False)
    files = {f"sys/devices/system/cpu/cpu{n}/cpu_capacity": c for n, c in enumerate(capacities)}
    assert usable_cores(write_tree(tmp_path, files)) == cores


@pytest.mark.parametrize(
    ("script", "cores"), [('[ "$*" = "-n hw.perflevel0.physicalcpu" ] && echo 8', 8), ("false", 12)]
)
def test_a_mac_counts_its_performance_cores_if_it_has_any(tmp_path, monkeypatch, script, cores):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 24 if logical else 12)
    write_tree(tmp_path, {"usr/sbin/sysctl": f"#!/bin/sh\n{script}"})
    (tmp_path / "usr/sbin/sysctl").chmod(0o755)
    assert usable_cores(tmp_path) == cores


@pytest.mark.parametrize(
    ("groups", "limits", "free"),
    [
        ("", {}, 9000),
        (V2, {"pod/app/memory.max": "max"}, 9000),
        (V2, {"pod/memory.max": 5000, "pod/memory.stat": "anon 1000\nfile 3000"}, 4000),
        (V2, {"pod/app/memory.max": 500, "pod/app/memory.stat": "anon 600"}, 0),
        (V1, {"memory/memory.limit_in_bytes": 2**63 - 4096}, 9000),
        (V1, {"memory/memory.limit_in_bytes": 5000, "memory/memory.stat": "total_rss 2000"}, 3000),
    ],
)
def test_memory_is_within_every_limit_and_ignores_the_page_cache(machine, groups, limits, free):
    assert available_memory(machine(groups, limits)) == free
