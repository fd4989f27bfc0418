"""`make test-agents` installs the agents, and runs these tests where there is only loopback."""

import pytest

from tests.agents.driver import sealed_server


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with sealed_server(tmp_path_factory.mktemp("models"), "0.2") as server:
        yield server


@pytest.fixture(scope="package")
def silent_server(tmp_path_factory):
    with sealed_server(tmp_path_factory.mktemp("models"), "0") as server:
        yield server
