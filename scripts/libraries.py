"""Prints Podium's requirements but for llama.cpp, for pip to install while that compiles."""

import tomllib
from pathlib import Path

from backends.llama_build.installed import PACKAGE

if __name__ == "__main__":
    project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
    print(*(line for line in project["dependencies"] if not line.startswith(PACKAGE)), sep="\n")
