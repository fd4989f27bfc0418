"""Rewrites constraints.txt with the installed versions, and keeps the pins for other Pythons."""

import subprocess
import sys
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CONSTRAINTS = Path(__file__).parent.parent / "constraints.txt"


def updated(constraints: str, frozen: str) -> str:
    """`frozen` is what `pip freeze` printed. A pin that applies here keeps only its marker."""
    old = [Requirement(line) for line in constraints.splitlines()]
    pins = [pin for pin in old if pin.marker and not pin.marker.evaluate()]
    this_python = Marker(f'python_version == "{sys.version_info.major}.{sys.version_info.minor}"')
    markers = {canonicalize_name(pin.name): this_python for pin in pins}
    markers |= {canonicalize_name(p.name): p.marker for p in old if p.marker and p not in pins}
    for line in frozen.splitlines():
        pin = Requirement(line.partition("+")[0])  # a local build, such as torch's +cpu
        pin.marker = markers.get(canonicalize_name(pin.name))
        pins.append(pin)
    pins.sort(key=lambda pin: (pin.name.lower(), str(pin.marker)))
    return "".join(f"{pin}\n" for pin in pins)


def main() -> None:
    freeze = [sys.executable, "-m", "pip", "freeze", "--exclude-editable"]
    frozen = subprocess.check_output(freeze, encoding="utf-8")
    CONSTRAINTS.write_text(updated(CONSTRAINTS.read_text("utf-8"), frozen), "utf-8")


if __name__ == "__main__":
    main()
