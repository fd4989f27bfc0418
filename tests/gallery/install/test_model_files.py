"""URIs in a model's own YAML, from the catalog through the download to the path that is loaded."""

import asyncio
import json
from pathlib import Path

import pytest
import yaml

from gallery.store.removal import remove
from orchestrator.config.catalog import Catalog
from orchestrator.errors import BrokenConfig, LoadFailed
from orchestrator.service.models.downloads import Downloads, missing_files
from tests.gallery.mock_hub import COMMIT
from tests.gallery.sites import WEIGHTS, config, quietly, tree
from tests.gallery.tiny_checkpoint import CONFIG
from tests.support.models.puppet import write_puppet
from tests.support.server import running_server

SHARDS = [f"Q8_0/t-Q8_0-0000{n}-of-00002.gguf" for n in (1, 2)]
USUAL = "t-Q4_K_M.gguf"


@pytest.fixture
def ggufs(hub):
    hub.files = {name: name.encode() for name in (USUAL, "t-F16.gguf", "mmproj.gguf", *SHARDS)}
    return hub


def catalog_for(folder, uri, **keys):
    (folder / "m.yaml").write_text(
        yaml.safe_dump({"name": "m", "parameters": {"model": uri}} | keys)
    )
    return Catalog(folder)


def fetched(catalog, **options):
    """The model as a request gets it."""
    asyncio.run(Downloads().fetch_for(catalog.get("m"), **options))
    catalog.refresh()
    return catalog.get("m")


@pytest.mark.parametrize(
    ("uri", "file"),
    [
        ("hf://owner/tiny", USUAL),
        ("HF://owner/tiny/", USUAL),
        ("https://huggingface.co/owner/tiny", USUAL),
        ("huggingface://owner/tiny:F16", "t-F16.gguf"),
        ("hf.co/owner/tiny:q8_0", SHARDS[0]),
        (f"hf://owner/tiny@{COMMIT}", USUAL),
        ("owner/tiny:F16", "t-F16.gguf"),
        (f"owner/tiny:Q8_0@{COMMIT}", SHARDS[0]),
        (f"hf://owner/tiny/t-F16.gguf@{COMMIT}", "t-F16.gguf"),
        ("https://hf.co/owner/tiny/blob/main/t-F16.gguf?download=1", "t-F16.gguf"),
    ],
)
def test_a_yaml_gets_the_file_that_an_install_gets(ggufs, installer, folder, uri, file):
    assert installer.resolve(uri).files[0].filename == f"owner/tiny/{file}"
    catalog = catalog_for(folder, uri)
    path = Path(fetched(catalog).location)
    assert path.read_text() == file
    if file in SHARDS:
        assert path.with_name(Path(SHARDS[1]).name).exists()
    assert [model.name for model in catalog.models()] == ["m"]

    ggufs.requests.clear()
    assert fetched(Catalog(folder)).location == str(path)
    assert ggufs.requests == []


@pytest.mark.parametrize("backend", ["llama-cpp", "cuda12-llama-cpp"])
def test_a_backend_of_single_files_takes_a_bare_id_for_a_repository(ggufs, folder, backend):
    catalog = catalog_for(folder, "owner/tiny", backend=backend)
    assert Path(fetched(catalog).location).read_text() == USUAL
    assert Catalog(folder).get("m").location == catalog.get("m").location

    (folder / "owner/weights").touch()
    assert catalog_for(folder, "owner/weights", backend=backend).get("m").downloads == ()


@pytest.mark.slow
def test_the_server_fetches_a_repositorys_usual_file_and_answers_with_it(hub, tmp_path, folder):
    hub.files = {
        f"t-{kind}.gguf": write_puppet(tmp_path / f"{kind}.gguf", [kind]).read_bytes()
        for kind in ("Q4_K_M", "Q8_0")
    }
    with running_server(folder) as server:
        assert server.chat(server.add_model("hf://owner/tiny")).text == "Q4_K_M"


def test_a_draft_model_can_be_a_repository(ggufs, folder):
    model = fetched(catalog_for(folder, "hf://owner/tiny:F16", draft_model="hf://owner/tiny"))
    assert (folder / model.config.draft_model).read_text() == USUAL


def test_each_revision_has_its_own_files(ggufs, folder):
    first = fetched(catalog_for(folder, "hf://owner/tiny"))
    ggufs.files[USUAL] = b"other"
    second = fetched(catalog_for(folder, f"hf://owner/tiny@{COMMIT}"))
    assert [Path(model.location).read_text() for model in (first, second)] == [USUAL, "other"]


def test_an_installed_file_is_shared_and_outlives_its_install(ggufs, installer, folder):
    name = installer.install("owner/tiny", quietly)
    ggufs.requests.clear()
    model = fetched(catalog_for(folder, "hf://owner/tiny:Q4_K_M"))
    assert [request for request in ggufs.requests if "/resolve/" in request.path] == []
    remove(name, folder)
    assert Path(model.location).read_text() == USUAL


@pytest.mark.parametrize("lost", ["owner/tiny/Q8_0/*2-of*", ".hub/*"])
def test_a_lost_part_or_record_is_made_again(ggufs, folder, lost):
    catalog = catalog_for(folder, "hf://owner/tiny:Q8_0")
    model, files = fetched(catalog), tree(folder)
    next(folder.glob(lost)).unlink()
    assert catalog.is_stale(model)
    catalog.refresh()
    assert (fetched(catalog).location, tree(folder)) == (model.location, files)


def test_a_remote_node_is_told_the_repositorys_files(ggufs, folder):
    catalog = catalog_for(folder, "hf://owner/tiny", draft_model="hf://owner/tiny/t-F16.gguf")
    model = fetched(catalog, runs_elsewhere=True)
    assert model.downloads[0][:2] == (f"owner/tiny/{USUAL}", f"hf://owner/tiny@{COMMIT}/{USUAL}")
    assert [file.filename for file in missing_files(model)] == ["t-F16.gguf"]


def test_a_backend_that_loads_folders_gets_the_id_or_the_revisions_folder(hub, folder):
    model = fetched(catalog_for(folder, "hf://owner/tiny", backend="transformers"))
    assert (model.location, hub.requests) == ("owner/tiny", [])
    model = fetched(catalog_for(folder, f"hf://owner/tiny@{COMMIT}", backend="transformers"))
    kept = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    assert tree(Path(model.location)) == kept


@pytest.mark.slow
def test_safetensors_are_imported_or_else_kept(hub, folder):
    catalog = catalog_for(folder, "hf://owner/tiny")
    assert Path(fetched(catalog).location).read_bytes().startswith(b"GGUF")
    assert [model.name for model in catalog.models()] == ["m"]
    hub.files["config.json"] = json.dumps(CONFIG | {"architectures": ["MambaModel"]}).encode()
    model = fetched(catalog_for(folder, f"hf://owner/tiny@{COMMIT}"))
    assert "model.safetensors" in tree(Path(model.location))


def test_a_gallery_config_keeps_its_quantisation(ggufs, site, installer, folder):
    site.files["m.yaml"] = b"name: m\nparameters: {model: 'hf://owner/tiny:F16'}"
    installer.install(f"{site.url}/m.yaml", quietly)
    assert config(folder, "m")["parameters"]["model"] == "hf://owner/tiny:F16"
    assert Path(fetched(Catalog(folder)).location).read_text() == "t-F16.gguf"


@pytest.mark.parametrize(
    ("uri", "earlier", "now"),
    [
        ("hf://o/r/f.gguf@refs/pr/1", "1", "f.gguf"),
        ("github:o/r/f.gguf@release/v2", "v2", "f.gguf"),
        ("https://a.example/f@v2.gguf", "f", "f@v2.gguf"),
        ("github:o/r/d/f.gguf@v2", "f.gguf", "f.gguf"),
        ("ollama://gemma:2b", "gemma:2b", "gemma:2b"),
    ],
)
def test_a_file_of_an_earlier_release_keeps_its_name(folder, uri, earlier, now):
    assert catalog_for(folder, uri).get("m").location == str(folder / now)
    (folder / earlier).write_bytes(WEIGHTS)
    catalog = Catalog(folder)
    assert (catalog.get("m").location, missing_files(catalog.get("m"))) == (
        str(folder / earlier),
        [],
    )
    assert [model.name for model in catalog.models()] == ["m"]


@pytest.mark.parametrize(
    ("written", "keys"),
    [
        ("owner/tiny", {}),
        ("sub/here:v2", {}),
        ("sub/absent@v2.gguf", {}),
        ("library/gemma:2b", {"backend": "my-own"}),
        ("library/gemma:2b", {"worker": "box:50051"}),
    ],
)
def test_a_path_or_an_id_is_not_taken_for_a_uri(folder, written, keys):
    (folder / "sub").mkdir()
    (folder / "sub/here:v2").touch()
    model = catalog_for(folder, written, **keys).get("m")
    assert (model.config.parameters.model, model.downloads) == (written, ())


@pytest.mark.parametrize(
    ("uri", "cause"),
    [
        ("https://me:secret@a.example/m.yaml", "'https://a.example/m.yaml' is another YAML"),
        ("hf://owner/tiny/Q8_0/", "should end in a file's name"),
        ("hf://owner/tiny/../x.gguf", "should stay inside its repository"),
        ("owner/tiny@..", "should stay inside its repository"),
    ],
)
def test_a_uri_that_cannot_mean_one_model_is_refused(folder, uri, cause):
    with pytest.raises(BrokenConfig, match=rf"m\.yaml:3: parameters\.model .*{cause}"):
        catalog_for(folder, uri).get("m")


def test_a_name_stands_for_the_model_but_never_for_an_alias(folder):
    (folder / "m.yaml").write_text(
        "- name: o/r:F16\n- {name: o/r:v1, alias: o/r:F16}\n- name: o/r@.."
    )
    catalog = Catalog(folder)
    assert {m.name: len(m.downloads) for m in catalog.models()} == {"o/r:F16": 1, "o/r:v1": 0}
    assert "should set model" in catalog.problems[0]


def test_a_listed_file_can_have_the_path_that_it_has_on_the_hub(ggufs, folder):
    path = f"owner/tiny/{USUAL}"
    catalog = catalog_for(folder, path, download_files=[{"filename": path, "uri": f"hf://{path}"}])
    fetched(catalog)
    assert tree(folder) == ["m.yaml", path]


def test_a_quantisation_that_is_not_there_lists_those_that_are(ggufs, folder):
    with pytest.raises(LoadFailed, match=f"no files for Q2_K.*{USUAL}"):
        fetched(catalog_for(folder, "hf://owner/tiny:Q2_K"))
    assert tree(folder) == ["m.yaml"]
