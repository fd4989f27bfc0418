import shutil

import pytest

from gallery.install.installer import Installer, install
from gallery.sources.entry import Entry
from gallery.sources.galleries import Galleries
from tests.gallery.mock_hub import REPOSITORY, serving
from tests.gallery.tiny_checkpoint import write_checkpoint


def point_at(hub, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_TOKEN", "test-token")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def site(hub, own_cache):
    """A web server that is not the hub."""
    with serving({}) as site:
        yield site


@pytest.fixture
def installer(site, folder):
    """Its one gallery, `team`, is the site's index.yaml."""
    site.files["index.yaml"] = b"[]"
    galleries = Galleries.parse(f'[{{"name": "team", "url": "{site.url}/index.yaml"}}]')
    return Installer(folder, galleries, {"llama-cpp", "piper", "transformers"}.__contains__)


@pytest.fixture
def checkpoint(tmp_path):
    return write_checkpoint(tmp_path / "checkpoint")


@pytest.fixture(scope="session")
def repository_files(tmp_path_factory):
    folder = write_checkpoint(tmp_path_factory.mktemp("hub") / "tiny")
    unwanted = {"README.md": b"# Tiny", "onnx/model.onnx": b"", "../config.json": b"{}"}
    return {path.name: path.read_bytes() for path in folder.iterdir()} | unwanted


@pytest.fixture
def hub(repository_files, monkeypatch):
    with serving(repository_files) as hub:
        point_at(hub, monkeypatch)
        yield hub


@pytest.fixture(scope="session")
def entry():
    return Entry(
        name="tiny",
        description="A tiny model.",
        license="mit",
        overrides={"parameters": {"temperature": 0.2}},
        podium_import={"repository": REPOSITORY, "type": "q8_0"},
    )


@pytest.fixture(scope="session")
def first_install(entry, repository_files, tmp_path_factory):
    """One real install, shared by the tests that only need its result: folder, progress, hub."""
    folder, progress = tmp_path_factory.mktemp("first") / "models", []
    with serving(repository_files) as hub, pytest.MonkeyPatch.context() as monkeypatch:
        point_at(hub, monkeypatch)
        install(entry, folder, progress.append)
    return folder, progress, hub


@pytest.fixture
def installed(first_install, tmp_path):
    return shutil.copytree(first_install[0], tmp_path / "models")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "models").mkdir()
    return tmp_path / "models"
