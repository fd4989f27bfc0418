"""The bounds, the pins and the extras, on each Python."""

import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from backends import extras
from orchestrator.pool.worker.process import how_to_add
from scripts.constraints import CONSTRAINTS, updated

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
THIS_PYTHON = "{}.{}".format(*sys.version_info)


@pytest.mark.parametrize("python", ["3.11", "3.14", "3.15"])
def test_a_package_has_one_pin_and_it_is_within_the_bounds(python):
    pins = [Requirement(line) for line in CONSTRAINTS.read_text().splitlines()]
    pins = [
        pin for pin in pins if not pin.marker or pin.marker.evaluate({"python_version": python})
    ]
    versions = {canonicalize_name(pin.name): next(iter(pin.specifier)).version for pin in pins}
    assert len(versions) == len(pins)

    for needed in map(Requirement, PROJECT["dependencies"]):
        if needed.name != "pip":  # which `pip freeze` leaves out
            assert versions[canonicalize_name(needed.name)] in needed.specifier, needed


def test_pinning_again_keeps_the_pins_of_other_pythons():
    old = """gone==1
NumPy==1; python_version < "4"
numpy==7; python_version >= "4"
ray==1; python_version < "3"
torch==1; python_version < "3"
"""
    new = f"""a==2
numpy==2; python_version < "4"
numpy==7; python_version >= "4"
ray==1; python_version < "3"
torch==1; python_version < "3"
torch==2; python_version == "{THIS_PYTHON}"
"""
    frozen = "a==2\nnumpy==2\ntorch==2+cpu\n"

    assert updated(old, frozen) == new
    assert updated(new, frozen) == new


def test_all_extras_are_installed_where_they_have_wheels(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, 14, 9))
        extras.main()
    listed, said = capsys.readouterr()

    assert {*listed.strip().split(","), "dev"} == set(PROJECT["optional-dependencies"])
    assert said == ""


def test_an_extra_with_no_wheel_is_left_out_and_says_why(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, 15, 1))
        extras.main()
        for_ray, for_whisper = how_to_add("ray"), how_to_add("whisper")
    listed, said = capsys.readouterr()

    assert listed == "transformers,whisper,diffusers\n"
    assert "The piper extra is left out. ONNX Runtime had no wheel for Python 3.15" in said
    assert "Ray had no wheel for Python 3.15" in for_ray
    assert "Python 3.14 or older" in for_ray
    assert for_whisper.startswith("To add it, run")
