"""A machine with a GPU, as far as its driver's tools and its system files tell."""

import shlex
from pathlib import Path

ROCMINFO = """ROCk module is loaded
*******
Agent 1
*******
  Name:                    AMD Ryzen 9 7950X 16-Core Processor
  Marketing Name:          AMD Ryzen 9 7950X 16-Core Processor
  Device Type:             CPU
*******
Agent 2
*******
  Name:                    gfx1100
  Uuid:                    GPU-0
  Marketing Name:          Radeon RX 7900 XTX
  Device Type:             GPU
  Compute Unit:            {units}
  ISA Info:
    ISA 1
      Name:                    amdgcn-amd-amdhsa--gfx1100
"""
VULKANINFO = """Devices:
GPU0:
\tvendorID           = {vendor}
\tdeviceType         = PHYSICAL_DEVICE_TYPE_{kind}
\tdeviceName         = Intel(R) Arc(tm) A770 Graphics (DG2)
GPU1:
\tdeviceType         = PHYSICAL_DEVICE_TYPE_CPU
\tdeviceName         = llvmpipe (LLVM 15.0.6, 256 bits)
"""
HIPCONFIG = """case "$1" in
--hipclangpath) echo /rocm/llvm/bin;;
--rocmpath) echo /rocm;;
--version) echo {version};;
esac"""


def _echo(report, **fields):
    return f"echo {shlex.quote(report.format(**fields))}"


SCRIPTS = {
    "nvidia-smi": "echo NVIDIA GeForce RTX 4090",
    "nvidia-smi:two": "echo NVIDIA H100; echo NVIDIA H100",
    "nvidia-smi:broken": "echo Failed to initialize NVML; exit 18",
    "nvcc": "",
    "rocminfo": _echo(ROCMINFO, units=96),
    "rocminfo:small": _echo(ROCMINFO, units=2),
    "hipconfig": HIPCONFIG.format(version="6.10.43483-a187df25c"),
    "hipconfig:old": HIPCONFIG.format(version="5.7.31921-0"),
    "vulkaninfo": _echo(VULKANINFO, vendor="0x8086", kind="DISCRETE_GPU"),
    "vulkaninfo:amd": _echo(VULKANINFO, vendor="0x1002", kind="DISCRETE_GPU"),
    "vulkaninfo:integrated": _echo(VULKANINFO, vendor="0x8086", kind="INTEGRATED_GPU"),
    "glslc": "",
}


def write_programs(folder, *names):
    """The folder, for PATH. What follows a colon in a name picks its behaviour."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        program = folder / name.partition(":")[0]
        program.write_text(f"#!/bin/sh\n{SCRIPTS[name]}\n")
        program.chmod(0o755)
    return str(folder)


def add_render_node(root, vendor, slot="0000:03:00.0", compute_units=None):
    device, node = root / "sys/devices" / slot, root / "sys/class/drm/renderD128"
    topology = root / "sys/class/kfd/kfd/topology/nodes/1"
    for folder in (device, node, topology, root / "dev/dri"):
        folder.mkdir(parents=True)
    (device / "vendor").write_text(f"{vendor}\n")
    (node / "device").symlink_to(device)
    (root / "dev/dri/renderD128").touch()
    if compute_units:
        facts = f"simd_count {2 * compute_units}\nsimd_per_cu 2\ndrm_render_minor 128\n"
        (topology / "properties").write_text(facts)
