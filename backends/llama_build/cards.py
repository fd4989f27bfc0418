"""The machine's GPUs as their drivers report them, whatever llama.cpp was built for."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path("/")
AMD, NVIDIA, INTEL = "0x1002", "0x10de", "0x8086"
UNNAMED = {
    AMD: "an AMD GPU",
    NVIDIA: "an NVIDIA GPU that nvidia-smi does not list",
    INTEL: "an Intel GPU",
}
VENDOR_BACKENDS = {AMD: "rocm", NVIDIA: "cuda"}
INTEL_INTEGRATED_SLOT = "0000:00:02.0"
# A Radeon 680M has 12. The two of a desktop Ryzen are slower than its processor, and rocBLAS
# has no kernels for them.
FEWEST_COMPUTE_UNITS = 12
ANSWER_SECONDS = 20


@dataclass(frozen=True)
class Card:
    name: str
    backend: str  # the fastest of ggml's backends that its driver offers
    vendor_backend: str | None = None  # which is faster, though its driver did not answer


def find_cards(root: Path = ROOT) -> list[Card]:
    """Those of the best driver that answers."""
    if platform.system() == "Darwin":
        return [Card("Apple silicon", "metal")] if platform.machine() == "arm64" else []
    return _cuda_cards(root) or _rocm_cards(root) or _vulkan_cards() or _render_nodes(root)


def find_program(name: str, *homes: str | Path | None, last: Sequence[Path] = ()) -> str | None:
    """In the `bin` of each home, on PATH, and last where its installer leaves it off PATH."""
    folders = [*(Path(home, "bin") for home in homes if home), *os.get_exec_path(), *last]
    return shutil.which(name, path=os.pathsep.join(map(str, folders)))


def rocm_program(name: str, root: Path = ROOT) -> str | None:
    """In the order in which llama.cpp looks for the libraries: PATH may have an older ROCm."""
    return find_program(name, os.environ.get("ROCM_PATH"), root / "opt/rocm")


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
    program = find_program("nvidia-smi", last=[root / "usr/lib/wsl/lib"])
    names = output_of(program, "--query-gpu=name", "--format=csv,noheader").splitlines()
    return [Card(name.strip(), "cuda") for name in names]


def _rocm_cards(root: Path) -> list[Card]:
    report = output_of(rocm_program("rocminfo", root))
    return [
        Card(_field(agent, "Marketing Name") or _field(agent, "Name"), "rocm")
        for agent in re.split(r"^Agent \d+", report, flags=re.M)
        if _field(agent, "Name").startswith("gfx")
        and int(_field(agent, "Compute Unit") or FEWEST_COMPUTE_UNITS) >= FEWEST_COMPUTE_UNITS
    ]


def _vulkan_cards() -> list[Card]:
    report = output_of(find_program("vulkaninfo"), "--summary")
    cards = [
        Card(_field(gpu, "deviceName"), "vulkan", VENDOR_BACKENDS.get(_field(gpu, "vendorID")))
        for gpu in re.split(r"^GPU\d+:", report, flags=re.M)
        if _field(gpu, "deviceType").endswith("DISCRETE_GPU")
    ]
    return list(dict.fromkeys(cards))  # each driver of a card lists it


def _field(report: str, name: str) -> str:
    found = re.search(rf"^\s*{name}\s*[:=](.*)", report, re.M)
    return found[1].strip() if found else ""


def _render_nodes(root: Path) -> list[Card]:
    """Most machines have none of those tools. A container sees nodes that it was not given."""
    cards = []
    for node in sorted((root / "dev/dri").glob("renderD*")):
        device = root / "sys/class/drm" / node.name / "device"
        vendor = _read(device / "vendor").strip()
        is_intel_integrated = vendor == INTEL and device.resolve().name == INTEL_INTEGRATED_SLOT
        if vendor in UNNAMED and not is_intel_integrated and not _is_small_radeon(root, node):
            cards.append(Card(UNNAMED[vendor], "vulkan", VENDOR_BACKENDS.get(vendor)))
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
