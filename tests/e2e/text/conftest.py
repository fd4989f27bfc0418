import pytest

from tests.support.server import running_server


@pytest.fixture(scope="session")
def lasting_server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("models")) as server:
        yield server


@pytest.fixture(scope="module")
def server(lasting_server):
    """One process serves all these modules. Each finds it with no model and an empty log."""
    yield lasting_server
    for worker in lasting_server.http.get("/backend/ps").json()["workers"]:
        lasting_server.post("/backend/shutdown", model=worker["name"])
    for file in lasting_server.folder.iterdir():
        file.unlink()
    log = lasting_server.take_log()
    assert "Traceback" not in log, log
