import os
import shutil
import subprocess

import pytest

from tests.support.programs import ROOT, program


@pytest.mark.parametrize(("arguments", "choice"), [([], ""), (["GPU=none"], "none")])
def test_the_build_and_the_server_get_the_same_choice(tmp_path, arguments, choice):
    shutil.copy(ROOT / "Makefile", tmp_path)
    (folder := tmp_path / ".venv/bin").mkdir(parents=True)
    for name in ("pyproject.toml", "constraints.txt", "setup.py"):
        (tmp_path / name).touch()
    for name in ("python", "pip", "podium"):
        (folder / name).write_text(f'#!/bin/sh\necho "{name} $PODIUM_GPU" >> calls\n')
        (folder / name).chmod(0o755)
    variables = {"PATH": os.environ["PATH"], "GPU": "0"}  # another program's

    subprocess.run([program("make"), "run", *arguments], cwd=tmp_path, env=variables, check=True)

    calls = (tmp_path / "calls").read_text().splitlines()
    assert set(calls) == {f"{name} {choice}" for name in ("python", "pip", "podium")}
    assert calls[-1].startswith("podium")
