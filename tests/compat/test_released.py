"""Whatever a release has offered to programs is still there."""

import ast
import importlib
import inspect
import subprocess
import sys
import warnings
from functools import reduce
from pathlib import Path

import pytest

from podium_compat.aliases import ALIASES
from tests.compat.surface import outside_python, parameters_of
from tests.support.programs import ROOT

RELEASED = Path(__file__).with_name("released.txt").read_text(encoding="utf-8").splitlines()
PYTHON = [line.removeprefix("python ") for line in RELEASED if line.startswith("python ")]
NEEDS_EXTRAS = (
    *(f"backends.{name}" for name in ("audio", "diffusers", "piper", "transformers", "whisper")),
    "backends.torch_device",
    "orchestrator.pool.cluster",
    "orchestrator.pool.placement.ray",
)
POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def check_takes(function, released):
    """Every call that the released signature allowed still binds, and to the same names."""
    old = ast.parse(f"def f({released}: ...").body[0].args
    new = parameters_of(function)
    positional = [argument.arg for argument in old.posonlyargs + old.args]
    now = [name for name, parameter in new.parameters.items() if parameter.kind in POSITIONAL]
    assert now[: len(positional)] == positional
    keywords = {
        key.arg: default for key, default in zip(old.kwonlyargs, old.kw_defaults, strict=True)
    }
    more = {"any_other": 0} if old.kwarg else {}
    new.bind(*positional, *["any"] * bool(old.vararg), **keywords, **more)
    required = {key: 0 for key, default in keywords.items() if default is None}
    new.bind(*positional[: len(positional) - len(old.defaults)], **required)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("extras", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_functions_and_classes_import_from_their_old_paths_and_take_the_same_arguments(extras):
    broken = []
    for line in PYTHON:
        if line.startswith(NEEDS_EXTRAS) == extras:
            path, _, parameters = line.partition("(")
            module, _, name = path.partition(":")
            try:
                found = reduce(getattr, name.split("."), importlib.import_module(module))
                if parameters:
                    check_takes(found, parameters)
            except (AssertionError, AttributeError, ImportError, TypeError) as error:
                broken.append(f"{line}: {error}".partition("\n")[0])
    assert not broken, "\n".join(broken)


def test_commands_flags_variables_routes_yaml_keys_and_proto_fields_remain():
    released = {line for line in RELEASED if not line.startswith("python ")}
    assert released - outside_python() == set()


def test_an_old_path_warns_at_the_line_that_uses_it_and_gives_the_same_object():
    program = (
        "from orchestrator.prompt.habits import Habits\n"
        "from gallery.install import install\n"
        "from orchestrator.prompt.jinja.capabilities import TemplateCapabilities\n"
        "from gallery.install import installer\n"
        "assert Habits is TemplateCapabilities and install is installer.install\n"
    )
    run = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert (
        "<string>:1: DeprecationWarning: orchestrator.prompt.habits.Habits is now "
        "orchestrator.prompt.jinja.capabilities.TemplateCapabilities.\n"
    ) in run.stderr
    assert "<string>:2: DeprecationWarning: gallery.install.install is now " in run.stderr
    assert "<string>:3" not in run.stderr
    assert "<string>:4" not in run.stderr


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_renamed_field_is_read_and_written_by_its_released_name():
    record = importlib.import_module("orchestrator.pool.record").Record(None, None, winner="piper")
    assert (record.winner, record.turns) == ("piper", record.quarantine)
    record.winner = "whisper"
    assert record.last_backend == "whisper"


def test_a_name_that_never_existed_is_an_import_error():
    with warnings.catch_warnings(action="ignore"), pytest.raises(ImportError, match="Nonesuch"):
        from orchestrator.prompt.jinja.capabilities import Nonesuch  # noqa: F401


def test_the_old_files_are_gone():
    moved = [ROOT / f"{old.replace('.', '/')}.py" for old in ALIASES if ":" not in old]
    assert moved
    assert [file for file in moved if file.exists()] == []
