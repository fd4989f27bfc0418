import pytest

from gallery.install.installer import Installer
from gallery.ollama.registry import MIRROR_VARIABLE
from gallery.ollama.store import OllamaStore
from gallery.sources.galleries import Galleries
from gallery.transfer.trust import OPERATOR
from orchestrator.config.catalog import Catalog
from orchestrator.service.models.making import ModelMaker
from tests.support.ollama_store import serving_registry


@pytest.fixture(autouse=True)
def registry(tmp_path, monkeypatch):
    """It stands in for the public one, which no test may reach."""
    with serving_registry(tmp_path / "registry") as registry:
        monkeypatch.setenv(MIRROR_VARIABLE, registry.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
        yield registry


@pytest.fixture
def store(tmp_path):
    (tmp_path / "store").mkdir()
    return tmp_path / "store"


@pytest.fixture
def catalog(folder, store):
    return Catalog(folder, stores=[OllamaStore(store)])


@pytest.fixture
def installer(catalog):
    return Installer(catalog.folder, Galleries(), lambda _: True, stores=catalog.stores)


@pytest.fixture
def maker(catalog, installer):
    return ModelMaker(catalog, installer, OPERATOR)
