import pytest

from tests.support.models.real_models import smollm2_135m
from tests.support.server import running_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Shared by a module's tests, each of which adds the models it needs."""
    with running_server(tmp_path_factory.mktemp("models")) as server:
        yield server


@pytest.fixture(scope="module")
def smollm(server):
    (server.folder / "smollm.gguf").symlink_to(smollm2_135m())
    return server.add_model("smollm.gguf", name="smollm", context_size=2048)
