"""Which folders are imported, where the import is kept, and when it is made again."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
import yaml

from backends.registry import external_backend
from gallery.errors import GalleryError
from orchestrator.config import gptq
from orchestrator.config.catalog import Catalog
from orchestrator.service.doctor.folder import check_config
from tests.gallery.sites import quietly
from tests.gallery.tiny_checkpoint import update_json, write_checkpoint
from tests.support.models.gptq import tiny_gptq


@pytest.fixture
def models(tmp_path):
    (tmp_path / "packed").mkdir()
    update_json(tmp_path / "packed/config.json", quantization_config={"quant_method": "gptq"})
    return tmp_path


def model_of(folder, model="packed", attached=(), **keys):
    (folder / "m.yaml").write_text(
        yaml.safe_dump({"name": "m", "parameters": {"model": model}} | keys)
    )
    return Catalog(folder, attached=attached).get("m")


@pytest.mark.parametrize("backend", [None, "autogptq", "transformers", "cuda12-vllm", "exllama"])
def test_a_folder_or_a_repository_runs_on_llama_cpp(models, backend):
    local = model_of(models, backend=backend, quantization="gptq", autogptq={"triton": True})
    assert (local.config.backend, local.notices) == ("llama-cpp", ())
    assert local.location.startswith(str(models / ".imported"))
    hosted = model_of(models, "TheBloke/Tiny-GPTQ", backend=backend)
    assert hosted.config.backend == "llama-cpp"
    assert [file.is_repository for file in hosted.downloads] == [True]


@pytest.mark.parametrize("backend", ["autogptq", "vllm"])
def test_an_attached_backend_keeps_its_models(models, backend):
    attached = [external_backend(backend, "127.0.0.1:1", models)]
    for written in ("packed", "TheBloke/Tiny-GPTQ"):
        model = model_of(models, written, attached, backend=backend)
        assert (model.config.backend, model.imported, model.downloads) == (backend, None, ())


def test_transformers_keeps_what_it_can_run(models, monkeypatch):
    write_checkpoint(models / "plain")
    assert model_of(models, "plain", backend="transformers").imported is None
    assert model_of(models, backend="transformers", worker="box:1").imported is None
    assert model_of(models, "TheBloke/Tiny-GPTQ", worker="box:1").config.backend is None
    monkeypatch.setattr(gptq, "transformers_runs_gptq", lambda: True)
    assert model_of(models, backend="transformers").imported is None


@pytest.mark.parametrize(
    ("device", "keys", "placed"),
    [
        ("cpu", {}, (0, None)),
        ("cpu", {"gpu_layers": 3}, (3, None)),
        ("cuda:0", {}, (None, None)),
        ("cuda:1", {}, (None, 1)),
    ],
)
def test_the_device_places_the_model(models, device, keys, placed):
    config = model_of(models, backend="autogptq", autogptq={"device": device}, **keys).config
    assert (config.gpu_layers, config.main_gpu) == placed


def test_a_read_only_folder_has_its_imports_in_the_cache(models, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(models / ".cache"))
    monkeypatch.setattr(os, "access", lambda *_: False)  # no mode stops root
    assert model_of(models).location.startswith(str(models / ".cache/podium/imported"))


@pytest.mark.slow
def test_an_import_outlives_a_kill_and_a_move_but_not_its_source(tmp_path):
    folder = tiny_gptq(tmp_path / "models/packed").parent
    script = (
        "import os, pathlib, sys; from orchestrator.config.catalog import Catalog\n"
        "Catalog(pathlib.Path(sys.argv[1])).get('packed').imported.make(lambda _: os.killpg(0, 9))"
    )
    killed = subprocess.run(
        [sys.executable, "-c", script, folder], start_new_session=True, check=False
    )
    assert killed.returncode == -signal.SIGKILL
    kept = Catalog(folder).get("packed").imported
    assert list(folder.glob(".imported/*/work/files/*"))

    kept.make(quietly)
    assert {path.name for path in kept.path.parent.iterdir()} == {
        kept.path.name,
        kept.stamp.name,
        "source.txt",
    }

    folder = folder.rename(tmp_path / "moved")
    earlier = Catalog(folder).get("packed").imported
    assert earlier.is_current

    shutil.move(folder / "packed", folder / "renamed")
    Catalog(folder).get("renamed").imported.make(quietly)
    assert not earlier.path.parent.exists()


@pytest.mark.slow
def test_a_source_that_changes_meanwhile_is_not_kept(tmp_path):
    source = tiny_gptq(tmp_path / "packed")
    kept = Catalog(tmp_path).get("packed").imported
    with pytest.raises(GalleryError, match="changed while it was read"):
        kept.make(lambda _: (source / "notes.txt").touch())
    assert not list(tmp_path.rglob("*.gguf"))


@pytest.mark.slow
def test_doctor_finds_a_refusal_without_importing(tmp_path):
    tiny_gptq(tmp_path / "packed")
    assert check_config(model_of(tmp_path, backend="autogptq"), ()) == []
    (finding,) = check_config(model_of(tmp_path, autogptq={"model_base_name": "wrong"}), ())
    assert "to one of: model" in finding.message
    assert not (tmp_path / ".imported").exists()
