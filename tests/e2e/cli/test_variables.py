"""Flags from the environment, as LocalAI's compose files give them."""

import os
import subprocess
import sys

import pytest

from tests.support.models.puppet import write_puppet
from tests.support.server import podium, running_server

pytestmark = pytest.mark.slow


def test_bare_names_come_last_and_what_is_ignored_or_foreign_gets_one_warning(tmp_path):
    variables = {
        "CONTEXT_SIZE": "96",
        "UPLOAD_LIMIT": "1",
        "LOCALAI_UPLOAD_LIMIT": "2",
        "PODIUM_UPLOAD_LIMIT": "3",
        "SINGLE_ACTIVE_BACKEND": "true",
        "DISABLE_METRICS_ENDPOINT": "1",
        "MODELS": f"no-such-model,{write_puppet(tmp_path / 'my model.gguf', ['Hi'])}",
        "DEBUG": "express:*",
        "THREADS": "auto",
        "PRELOAD_MODELS": "true",
        "LOCALAI_GRPC_AUTH_TOKEN": "x",
        "PARALLEL_REQUESTS": "true",
        "LOCALAI_P2P": "true",
    }
    flags = ("--watchdog-busy-timeout", "5m")

    with running_server(tmp_path / "models", *flags, env=os.environ | variables) as server:
        settings = server.explain("my model", prompt="x")["settings"]
        too_large = server.http.post("/v1/explain", content=b" " * 4_000_000)
        assert server.http.get("/metrics").status_code == 404

    assert settings["context_size"]["value"] == 96
    assert "over 3 MB" in too_large.text
    for warning in (
        "DEBUG was skipped",
        "THREADS was skipped",
        "PRELOAD_MODELS was skipped",
        "'no-such-model', of --models",
        "--parallel-requests, or its variable, is ignored",
        "--watchdog-busy-timeout, or its variable, is ignored",
        "LOCALAI_P2P is ignored",
    ):
        assert server.log.count(warning) == 1, warning
    assert "LOCALAI_UPLOAD_LIMIT" not in server.log
    assert "LOCALAI_GRPC_AUTH_TOKEN" not in server.log


@pytest.mark.parametrize("value", ["12 Main St", "db.example:5432"])
def test_another_programs_address_is_skipped(value):
    result = podium("run", "--root-path", "x", env=os.environ | {"ADDRESS": value})

    assert "ADDRESS was skipped" in result.stderr
    assert "--root-path cannot be" in result.stderr  # it got past the address
    assert value not in result.stderr


@pytest.mark.parametrize(
    ("variables", "says"),
    [({"ADDRESS": ":0"}, "Anyone who can reach :0"), ({"LOCALAI_DEBUG": "express:*"}, "--debug")],
)
def test_a_value_that_was_meant_for_it_can_stop_the_start(tmp_path, variables, says):
    result = podium("run", env=os.environ | variables, cwd=tmp_path, timeout=60)

    assert result.returncode != 0
    assert says in result.stderr


def test_env_files_give_only_its_own_variables_and_never_beat_the_environment(tmp_path):
    (tmp_path / ".env").write_text("THREADS=1\nPODIUM_F16=true\nLD_PRELOAD=x.so\n")
    (tmp_path / "localai.env").write_text("PODIUM_F16=false\nLOCALAI_API_KEY='a b'\n")
    code = (
        "import os; from orchestrator.cli.flags.variables import read_env_files; read_env_files(); "
        "print([*map(os.getenv, ['THREADS', 'PODIUM_F16', 'LOCALAI_API_KEY', 'LD_PRELOAD'])])"
    )

    shown = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env={"THREADS": "2"}
    )

    assert shown == b"['2', 'true', 'a b', None]\n"
