"""`podium launch`, with stand-ins that print what they were given. tests/agents has the agents."""

import json
import os
import sys
import tomllib

import pytest

from tests.support.nginx import free_port
from tests.support.server import podium, running_server

pytestmark = pytest.mark.slow

KEY = 'a"secret'
NAME = 'org/Qwen3 "é":8b'
STAND_IN = f"""#!{sys.executable}
import json, os, sys
print(json.dumps([sys.argv[1:], dict(os.environ)]))
sys.exit(7)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ["--api-keys", KEY, "--admin-keys", "another", "--root-path", "/llm"]
    with running_server(tmp_path_factory.mktemp("models"), *flags) as server:
        alias = {"name": NAME, "alias": server.add_puppet(["Hi"])}
        (server.folder / "alias.yaml").write_text(json.dumps(alias))
        yield server


@pytest.fixture
def launch(server, tmp_path):
    for name in ("codex", "claude", "opencode"):
        (tmp_path / name).write_text(STAND_IN)
        (tmp_path / name).chmod(0o755)

    def launch(*arguments, **variables):
        env = {"PATH": str(tmp_path), "HOME": str(tmp_path), "PODIUM_API_KEY": KEY}
        env["PODIUM_ADDRESS"] = f"{server.url}/llm/v1/"
        return podium("launch", *arguments, env=env | variables, cwd=tmp_path)

    return launch


def given(result):
    assert result.returncode == 7, result.stderr
    arguments, environment = json.loads(result.stdout)
    assert "secret" not in str(arguments) + result.stderr
    return arguments, environment


def test_codex_gets_flags_before_its_own_arguments(server, launch, tmp_path):
    (tmp_path / ".env").write_text("HF_TOKEN=of-the-project")
    files = set(tmp_path.iterdir())

    arguments, environment = given(launch("codex", NAME, "--", "exec", "--help", "a b"))

    assert arguments[-3:] == ["exec", "--help", "a b"]
    config = tomllib.loads("\n".join(arguments[1:-3:2]))
    provider = config["model_providers"][config["model_provider"]]
    assert (config["model"], config["model_context_window"]) == (NAME, 32768)
    assert (provider["base_url"], environment[provider["env_key"]]) == (f"{server.url}/llm/v1", KEY)
    assert config["features"] == {"view_image": False}
    assert "HF_TOKEN" not in environment
    assert set(tmp_path.iterdir()) == files


def test_claude_code_gets_one_model_for_all_jobs_and_no_other_credentials(server, launch):
    own = {"ANTHROPIC_API_KEY": "real", "ANTHROPIC_MODEL": "opus", "API_TIMEOUT_MS": "5"}

    _, environment = given(launch("claude", NAME, NO_PROXY="example.com", **own))

    assert {value for name, value in environment.items() if name.endswith("_MODEL")} == {NAME}
    assert environment["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "32768"
    assert environment["ANTHROPIC_BASE_URL"] == f"{server.url}/llm"
    assert environment["NO_PROXY"] == "example.com,127.0.0.1"
    assert (environment["ANTHROPIC_AUTH_TOKEN"], environment["API_TIMEOUT_MS"]) == (KEY, "5")
    assert "ANTHROPIC_API_KEY" not in environment


def test_opencode_keeps_the_users_inline_config_and_is_warned_of_a_small_context(server, launch):
    model = server.add_puppet(["Hi"], {"context_size": 4096})
    own = json.dumps({"model": "other/model", "permission": "allow"})

    result = launch("opencode", model, OPENCODE_CONFIG_CONTENT=own)

    config = json.loads(given(result)[1]["OPENCODE_CONFIG_CONTENT"])
    assert (config["model"], config["permission"]) == (f"podium/{model}", "allow")
    assert config["provider"]["podium"]["models"][model]["limit"]["context"] == 4096
    assert "Raise the context_size" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "variables", "advice"),
    [
        (["codex", NAME], {"PATH": os.devnull}, "npm install -g @openai/codex"),
        (["claude", NAME], {"PODIUM_ADDRESS": f":{free_port()}"}, "Start the server with"),
        (["claude", "nope"], {}, "'nope'"),
        (["claude", NAME], {"PODIUM_API_KEY": ""}, "needs an API key"),
        (["opencode", NAME], {"OPENCODE_CONFIG_CONTENT": "[1]"}, "not a plain JSON object"),
        (["codex", NAME], {"PODIUM_ADDRESS": "http://me:secret@127.0.0.1"}, "not a plain URL"),
        (["aider", NAME], {}, "'codex'"),
    ],
    ids=["no agent", "no server", "no model", "no key", "bad config", "bad URL", "other agent"],
)
def test_a_failure_says_what_to_do_and_starts_nothing(launch, arguments, variables, advice):
    result = launch(*arguments, **variables)

    assert (result.returncode in (1, 2), result.stdout) == (True, "")
    assert advice in result.stderr
    assert "Traceback" not in result.stderr
    assert "secret" not in result.stderr
