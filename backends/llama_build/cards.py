"""The machine's GPUs as their drivers report them, whatever llama.cpp was built for."""

import os
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path("/")
VENDORS = {"0x1002": "AMD", "0x10de": "NVIDIA", "0x8086": "Intel"}
INTEL_INTEGRATED_SLOT = "0000:00:02.0"
# A Radeon 680M has 12. The two of a desktop Ryzen are slower than its processor.
FEWEST_COMPUTE_UNITS = 12
ANSWER_SECONDS = 20


@dataclass(frozen=True)
class Card:
    name: str
    backend: str  # the fastest of ggml's backends that its driver offers


def find_cards(root: Path = ROOT) -> list[Card]:
    """Those of the best driver that answers."""
    if platform.system() == "Darwin":
        return [Card("Apple silicon", "metal")] if platform.machine() == "arm64" else []
    return _cuda_cards(root) or _rocm_cards(root) or _vulkan_cards() or _render_nodes(root)


def find_program(name: str, *folders: str | Path | None) -> str | None:
    """On PATH, or else in the folders where its installer leaves it off PATH."""
    return shutil.which(
        name, path=os.pathsep.join(map(str, filter(None, [*os.get_exec_path(), *folders])))
    )


def rocm_program(name: str, root: Path = ROOT) -> str | None:
    return find_program(name, Path(os.environ.get("ROCM_PATH") or root / "opt/rocm") / "bin")


def output_of(program: str | None, *arguments: str) -> str:
    """Empty if it is missing, fails or hangs, as a driver's tool does when the driver is broken."""
    if program is None:
        return ""
    try:
        printed = subprocess.check_output(
            [program, *arguments], stderr=subprocess.DEVNULL, timeout=ANSWER_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return printed.decode(errors="replace").strip()


def _cuda_cards(root: Path) -> list[Card]:
    program = find_program("nvidia-smi", root / "usr/lib/wsl/lib")
    names = output_of(program, "--query-gpu=name", "--format=csv,noheader").splitlines()
    return [Card(name.strip(), "cuda") for name in names]


def _rocm_cards(root: Path) -> list[Card]:
    report = output_of(rocm_program("rocminfo", root))
    agents = re.findall(r"^ +Name: +(gfx\w+).*?Marketing Name: *([^\n]*)", report, re.M | re.S)
    return [Card(name.strip() or target, "rocm") for target, name in agents]


def _vulkan_cards() -> list[Card]:
    report = output_of(find_program("vulkaninfo"), "--summary")
    names = re.findall(r"_DISCRETE_GPU\s+deviceName\s*= *(.+)", report)
    return [Card(name.strip(), "vulkan") for name in dict.fromkeys(names)]


def _render_nodes(root: Path) -> list[Card]:
    """Most machines have none of those tools. A container sees nodes that it was not given."""
    cards = []
    for node in sorted((root / "dev/dri").glob("renderD*")):
        device = root / "sys/class/drm" / node.name / "device"
        vendor = VENDORS.get(_read(device / "vendor").strip())
        is_intel_integrated = vendor == "Intel" and device.resolve().name == INTEL_INTEGRATED_SLOT
        if vendor and not is_intel_integrated and not _is_small_radeon(root, node):
            cards.append(Card(f"an {vendor} GPU", "vulkan"))
    return cards


def _is_small_radeon(root: Path, node: Path) -> bool:
    for file in (root / "sys/class/kfd/kfd/topology/nodes").glob("*/properties"):
        facts = {key: int(value) for key, value in re.findall(r"(\w+) (\d+)", _read(file))}
        if node.name == f"renderD{facts.get('drm_render_minor')}":
            return facts["simd_count"] < FEWEST_COMPUTE_UNITS * facts["simd_per_cu"]
    return False


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="ascii")
    except OSError:
        return ""
