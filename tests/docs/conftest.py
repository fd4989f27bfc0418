import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.docs.pages import ROOT
from tests.docs.reader import Reader, serving
from tests.docs.scenery import add_installed
from tests.support.programs import program


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """That of a reader who has activated this Python, and set nothing for Podium."""
    folders = [Path(sys.executable).parent, *(Path(program(n)).parent for n in ("curl", "jq"))]
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PODIUM_", "LOCALAI_"))}
    return inherited | {
        "PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]]),
        "PYTHONPATH": str(ROOT),
        "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")),
        "PODIUM_THREADS": "1",  # other tests are running too
        "COLUMNS": "100",
        "NO_COLOR": "1",
        "no_proxy": "127.0.0.1",
    }


@pytest.fixture(scope="module")
def server(tmp_path_factory, environment):
    """The server of the first five minutes."""
    models = tmp_path_factory.mktemp("home") / "models"
    models.mkdir()
    add_installed(models, "smollm2-135m")
    with serving(models, environment) as server:
        yield server


@pytest.fixture
def reader(server, environment):
    """Each page starts with the same files, and with nothing loaded."""
    folders = [server.folder, server.folder.parent]
    before = {path for folder in folders for path in folder.iterdir()}
    with Reader(server, environment) as reader:
        yield reader
    for worker in server.http.get("/backend/ps").json()["workers"]:
        server.post("/backend/shutdown", model=worker["name"])
    for path in {path for folder in folders for path in folder.iterdir()} - before:
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
