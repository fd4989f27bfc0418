import os
import re
import subprocess

import pytest

from tests.clients.agent import add_agent
from tests.support.programs import program
from tests.support.server import running_server

CLIENT_SETTINGS = ("OPENAI_", "ANTHROPIC_", "OLLAMA_", "LANGCHAIN_", "LANGSMITH_", "OTEL_")
ESCAPES = re.compile(r"\x1b\[[\d;?]*[a-zA-Z]")


@pytest.fixture(scope="package", autouse=True)
def _clients_talk_only_to_the_server():
    """The developer's own keys, proxies and tracing must not reach a client."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(CLIENT_SETTINGS):
                patch.delenv(name)
        patch.setenv("LANGSMITH_TRACING", "false")
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("models"), "--debug") as server:
        yield server


@pytest.fixture(scope="package")
def agent(server):
    return add_agent(server)


@pytest.fixture(scope="package")
def talker(server):
    return server.add_puppet(["One", ", two", ", three."], {"context_size": 512})


@pytest.fixture
def claude(server):
    import anthropic

    with anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0) as client:
        yield client


@pytest.fixture
def ollama_command(server, tmp_path):
    """Runs Ollama's own command as a client of the server, with an empty home."""
    environment = {"HOME": str(tmp_path), "OLLAMA_HOST": server.url, "OLLAMA_NO_CLOUD": "1"}

    def run(*arguments, fails=False):
        ended = subprocess.run(
            [program("ollama"), *map(str, arguments)],
            env=environment,
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        assert bool(ended.returncode) == fails, ended.stderr
        return ESCAPES.sub("", ended.stderr if fails else ended.stdout).strip()

    return run
