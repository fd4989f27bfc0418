"""Turning Podium's CPU kernels off, and seeing whose are in use."""

import json

import pytest

from tests.support.kernels import needs_kernels
from tests.support.server import podium, running_server

pytestmark = [needs_kernels, pytest.mark.slow]

ON, OFF = "Podium's, for AVX", "llama.cpp's, as cpu_kernels is off"


@pytest.mark.parametrize(("flags", "default"), [((), ON), (("--no-cpu-kernels",), OFF)])
def test_the_key_wins_over_the_flag_and_the_log_and_doctor_agree(tmp_path, flags, default):
    configs = {"unset": {}, "on": {"cpu_kernels": True}, "off": {"cpu_kernels": False}}
    expected = {"unset": default, "on": ON, "off": OFF}

    with running_server(tmp_path, *flags) as server:
        for name, config in configs.items():
            assert server.chat(server.add_puppet(["Hi"], config | {"name": name})).text == "Hi"
            assert server.wait_for_log(f"{name}: .*CPU kernels: (.*)")[1].startswith(expected[name])
    doctor = ("doctor", "--models-path", tmp_path, *flags)
    reports = json.loads(podium(*doctor, "--json").stdout)["models"]

    said = {report["name"]: report["cpu_kernels"] for report in reports}
    assert {name: said[name][: len(start)] for name, start in expected.items()} == expected
    assert f"CPU kernels: {OFF}." in podium(*doctor, "off").stdout
