"""Programs that some tests need, and that `.ci/run` installs."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = [
    *(ROOT / ".cache" / name / "bin" for name in ("compose", "ollama")),
    *os.get_exec_path(),
    "/usr/sbin",
]


def program(name):
    """Its path. Where it is absent the test is skipped, except in CI."""
    path = shutil.which(name, path=os.pathsep.join(map(str, FOLDERS)))
    if not path:
        reason = f"needs {name} (see docs/internals/development.md)"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return path
