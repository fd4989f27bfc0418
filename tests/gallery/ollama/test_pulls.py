"""Pulls from a registry on loopback, as installs and for a model's own YAML."""

import asyncio
import io
import tarfile

import pytest
import yaml

from gallery.errors import CloudModel, GalleryError, InvalidModel, NotFound, UntrustedSource
from gallery.ollama.recipe import Recipe
from gallery.ollama.registry import remote_image
from gallery.store.removal import remove
from gallery.transfer.trust import OPERATOR, PUBLIC
from orchestrator.service.models.downloads import Downloads
from orchestrator.service.models.making import CreateRequest, ModelMaker
from tests.gallery.sites import config, quietly
from tests.support.ollama_store import add_model, blob_in, digest_of, read_only

WEIGHTS = bytes(range(256)) * 40
LAYERS = {"template": "{{ .Prompt }}", "system": "Be brief.", "params": {"temperature": 0.1}}


def blobs(folder):
    return sorted(path.read_bytes() for path in folder.glob("ollama/*"))


def weights_of(catalog, name):
    catalog.refresh()
    return (catalog.folder / catalog.get(name).location).read_bytes()


def fetched(catalog, **keys):
    (catalog.folder / "m.yaml").write_text(yaml.safe_dump({"name": "m"} | keys))
    catalog.refresh()
    asyncio.run(Downloads(catalog.stores).fetch_for(catalog.get("m")))
    catalog.refresh()
    return catalog.get("m")


def test_an_install_writes_ordinary_yaml_and_a_removal_leaves_nothing(registry, installer, folder):
    add_model(registry.root, "tiny:latest", model=WEIGHTS, **LAYERS)
    steps = []

    assert installer.install("ollama://tiny", steps.append) == "tiny"
    assert config(folder, "tiny") == {
        "name": "tiny",
        "backend": "llama-cpp",
        "parameters": {"model": f"ollama/sha256-{digest_of(WEIGHTS)[7:]}.gguf", "temperature": 0.1},
        "template": {"ollama": "{{ .Prompt }}"},
        "system_message": "Be brief.",
    }
    assert (f"sha256:{steps[-1].file.sha256}", steps[-1].file.done) == (digest_of(WEIGHTS), 10240)
    remove("Tiny:latest", folder)
    assert list(folder.iterdir()) == []


def test_a_pull_resumes_and_is_verified(registry, maker, catalog, folder):
    add_model(registry.root, "registry.ollama.ai/me/tiny:v1", model=WEIGHTS)
    name, registry.breaks_at = f"{registry.host}/me/tiny:v1", 1000
    with pytest.raises(GalleryError, match=r"and HTTPS_PROXY if it is set. A download will resume"):
        maker.pull(name, quietly)
    assert blobs(folder) == []

    registry.breaks_at, registry.downloads = None, []
    assert maker.pull(name, quietly) == name
    assert registry.downloads[-1] == (digest_of(WEIGHTS), "bytes=1000-")
    assert weights_of(catalog, name) == WEIGHTS


@pytest.mark.parametrize("content", [WEIGHTS, b"Be brief."], ids=["weights", "text"])
def test_a_layer_with_other_bytes_installs_nothing(registry, maker, catalog, content):
    add_model(registry.root, "tiny:latest", model=WEIGHTS, **LAYERS)
    blob_in(registry.root, content).write_bytes(content[::-1])

    with pytest.raises(GalleryError, match="does not match its checksum"):
        maker.pull("tiny", quietly)
    assert (catalog.models(), blobs(catalog.folder)) == ([], [])


@pytest.mark.parametrize("content", [WEIGHTS, b"Be brief."], ids=["weights", "text"])
def test_a_missing_layer_is_blamed_on_the_registry(registry, maker, content):
    add_model(registry.root, "tiny:latest", model=WEIGHTS, **LAYERS)
    blob_in(registry.root, content).unlink()

    with pytest.raises(NotFound, match=r"404 Not Found. The registry lacks a layer"):
        maker.pull("tiny", quietly)


def test_pulling_again_takes_the_new_layers_and_drops_the_old(registry, maker, catalog, folder):
    for weights in (b"old", b"new"):
        add_model(registry.root, "tiny:latest", model=weights, projector=b"eyes")
        maker.pull("tiny:latest", quietly)

    assert (weights_of(catalog, "tiny"), blobs(folder)) == (b"new", [b"eyes", b"new"])


def test_what_the_store_holds_is_linked_and_not_downloaded(registry, maker, catalog, store):
    for root, name in ((registry.root, "tiny:1b"), (store, "other:latest")):
        add_model(root, name, model=WEIGHTS, **LAYERS)
    with read_only(store):
        maker.pull("tiny:1b", quietly)
        assert (weights_of(catalog, "tiny:1b"), registry.downloads) == (WEIGHTS, [])
        assert [path.readlink() for path in catalog.folder.glob("ollama/*")] == [
            blob_in(store, WEIGHTS)
        ]
        remove("tiny:1b", catalog.folder)
        assert list(catalog.folder.iterdir()) == []
        maker.pull("tiny:1b", quietly)

    blob_in(store, WEIGHTS).unlink()  # as `ollama rm` does
    maker.pull("tiny:1b", quietly)
    assert weights_of(catalog, "tiny:1b") == WEIGHTS


def test_a_damaged_blob_of_the_store_is_not_trusted(registry, maker, catalog, store):
    for root in (registry.root, store):
        add_model(root, "tiny:latest", model=WEIGHTS)
    blob_in(store, WEIGHTS).write_bytes(WEIGHTS[::-1])

    with read_only(store):
        maker.pull("tiny", quietly)
    assert weights_of(catalog, "tiny") == WEIGHTS


def test_a_hub_model_answers_to_the_name_that_it_was_pulled_by(hub, maker, catalog, store):
    hub.files = {"t-Q4_K_M.gguf": b"usual", "t-Q8_0.gguf": b"larger"}
    add_model(store, "held:latest", model=b"larger")

    for name in ("hf.co/owner/tiny:latest", "hf.co/owner/tiny:Q8_0"):
        maker.pull(name, quietly)
    assert weights_of(catalog, "hf.co/owner/tiny") == b"usual"
    assert weights_of(catalog, "hf.co/owner/tiny:q8_0") == b"larger"
    assert not any(request.path.endswith("Q8_0.gguf") for request in hub.requests)


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("absent", NotFound, "absent was not found at"),
        ("big:120b-cloud", CloudModel, "cloud"),
        ("stub", CloudModel, "stub"),
        ("mlx", InvalidModel, "MLX"),
        ("../../x", InvalidModel, "invalid model name"),
    ],
)
def test_refusals(registry, maker, name, kind, words):
    add_model(registry.root, "stub:latest", config={"remote_host": "https://cloud.example"})
    add_model(registry.root, "mlx:latest", tensor=b"piece")

    with pytest.raises(kind, match=words):
        maker.pull(name, quietly)


def test_a_request_reaches_no_private_registry_but_the_operators(registry, catalog, installer):
    add_model(registry.root, "tiny:latest", model=WEIGHTS)

    with pytest.raises(UntrustedSource):
        ModelMaker(catalog, installer, PUBLIC).pull(f"{registry.host}/library/tiny", quietly)


@pytest.mark.parametrize(
    ("name", "addresses", "insecure", "origin"),
    [
        ("m", [], True, "https://registry.ollama.ai"),
        ("http://registry.ollama.ai/library/m", [], True, "https://registry.ollama.ai"),
        ("r.example/o/m", ["8.8.8.8"], True, "https://r.example"),
        ("http://r.example/o/m", ["10.0.0.1", "8.8.8.8"], True, "https://r.example"),
        ("r.example/o/m", ["10.0.0.1"], False, "https://r.example"),
        ("r.example/o/m", ["10.0.0.1"], True, "http://r.example"),
    ],
)
def test_only_a_private_host_gets_plain_http(monkeypatch, name, addresses, insecure, origin):
    """Only the address is worked out: nothing is looked up or sent."""
    monkeypatch.delenv("PODIUM_OLLAMA_REGISTRY")
    monkeypatch.setattr("gallery.ollama.registry.look_up", lambda _: addresses)

    assert remote_image(f"ollama://{name}", OPERATOR, insecure=insecure).url.startswith(
        f"{origin}/"
    )


def test_a_yaml_gets_the_layers_where_it_is_silent(registry, catalog):
    add_model(registry.root, "tiny:1b", model=WEIGHTS, projector=b"eyes", **LAYERS)
    uri = "ollama://tiny:1b"

    model = fetched(catalog, parameters={"model": uri, "top_k": 3}, system_message="Mine.")
    settings = model.config.parameters
    assert weights_of(catalog, "m") == WEIGHTS
    assert (catalog.folder / model.config.mmproj).read_bytes() == b"eyes"
    assert (settings.temperature, settings.top_k, model.config.system_message) == (0.1, 3, "Mine.")
    assert model.where("template", "ollama") == f"the template layer of {uri}"
    assert model.where("system_message").startswith(str(model.file))

    model = fetched(catalog, parameters={"model": uri}, template={"chat": "{{.Input}}"})
    assert (model.templates.ollama, model.config.system_message) == ("", None)
    assert [model.name for model in catalog.models()] == ["m"]


def test_a_model_made_from_such_a_yaml_inherits_the_layers(registry, catalog, maker):
    add_model(registry.root, "tiny:1b", model=WEIGHTS, license="Old.", **LAYERS)
    fetched(catalog, parameters={"model": "ollama://tiny:1b"})
    recipe = Recipe(template="Q: {{ .Prompt }}", licenses=["New."])

    maker.create(CreateRequest("heir", "m", recipe=recipe), quietly)

    assert weights_of(catalog, "heir") == WEIGHTS
    heir = catalog.get("heir").config
    assert (heir.template.ollama, heir.system_message) == (recipe.template, "Be brief.")
    assert heir.license == "Old.\nNew."


def test_a_yaml_takes_a_model_of_the_store_with_no_registry(catalog, store):
    add_model(store, "mine:latest", model=WEIGHTS, **LAYERS)

    with read_only(store):
        model = fetched(catalog, parameters={"model": "ollama://mine"}, context_size=64)
    assert (weights_of(catalog, "m"), model.config.system_message) == (WEIGHTS, "Be brief.")


def archive(**members):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(f"../{name}.gguf")
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return content.getvalue()


@pytest.mark.parametrize(
    "layer",
    [
        ("application/vnd.ollama.image.model", WEIGHTS),
        ("application/vnd.docker.ai.gguf.v3", WEIGHTS),
        ("application/vnd.oci.image.layer.v1.tar+gzip", archive(small=b"x", model=WEIGHTS)),
    ],
    ids=["ollama", "artifact", "container"],
)
def test_an_oci_image_gives_its_gguf(registry, catalog, layer):
    add_model(registry.root, "tiny:v1", layer)
    uri = f"oci://{registry.host}/library/tiny:v1"

    fetched(catalog, parameters={"model": uri})
    assert weights_of(catalog, "m") == WEIGHTS
    file = {"filename": "m.gguf", "uri": uri, "sha256": digest_of(WEIGHTS)[7:]}
    fetched(catalog, parameters={"model": "m.gguf"}, download_files=[file])
    assert (catalog.folder / "m.gguf").read_bytes() == WEIGHTS
