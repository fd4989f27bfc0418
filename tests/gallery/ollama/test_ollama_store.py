"""A store's manifests as models of the catalog."""

import json

import pytest

from gallery.ollama.store import OllamaStore
from orchestrator.config.catalog import Catalog
from orchestrator.config.settings import resolve_settings
from orchestrator.errors import BrokenConfig, Forbidden, InvalidRequest, UnknownModel
from orchestrator.service.doctor.folder import check_catalog
from tests.support.ollama_store import LAYER, add_model, blob_in


def names(catalog):
    catalog.refresh()
    return [model.name for model in catalog.models()]


def test_each_layer_sets_its_keys_and_is_named_as_their_source(catalog, store):
    later = [("params", {"top_k": 7.9, "mirostat": 2}), ("system", "Last."), ("license", "B")]
    more = [*later, ("adapter", b"second"), ("projector", b"unused"), ("embed", b"old")]
    manifest = add_model(
        store,
        "m:1b",
        *((LAYER + kind, content) for kind, content in more),
        model=b"weights",
        projector=b"eyes",
        adapter=b"first",
        prompt="{{ .Prompt }}",
        system="First.",
        license="A",
        params={"top_k": 1, "stop": ["x"], "num_ctx": 99, "num_gpu": -1, "repeat_last_n": 0},
        messages=[{"role": "user", "content": "Hi"}],
    )
    catalog.refresh()
    model = catalog.get("m:1b")
    config, top_k = model.config, resolve_settings(model, {})["top_k"]

    assert [model.location, config.mmproj, *config.lora_adapters] == [
        str(blob_in(store, content)) for content in (b"weights", b"eyes", b"first", b"second")
    ]
    assert (config.system_message, config.license, config.stopwords) == ("Last.", "A\nB", ("x",))
    assert (config.context_size, config.gpu_layers, config.mirostat) == (99, None, None)
    assert (config.parameters.repeat_penalty, model.templates.ollama) == (1, "{{ .Prompt }}")
    assert (top_k.value, top_k.source) == (7, f"the params layer of {manifest}")
    assert model.where("template", "ollama") == f"the template layer of {manifest}"


def test_every_spelling_of_a_name_is_one_model(catalog, store, folder):
    for name in ("Llama3.2:latest", "registry.ollama.ai/me/x:v1", "hf.co/o/r:Q4_K_M", "own:latest"):
        add_model(store, name, model=b"weights")
    (folder / "own.yaml").write_text("name: own")
    (folder / "short.yaml").write_text("{name: short, alias: llama3.2}")

    assert names(catalog) == ["Llama3.2:latest", "hf.co/o/r:Q4_K_M", "me/x:v1", "own", "short"]
    for name in ("llama3.2", "library/llama3.2:local", "registry.ollama.ai/library/llama3.2"):
        assert catalog.get(name) is catalog.get("short:latest") is catalog.get("Llama3.2:latest")
    assert catalog.get("own:latest").file == folder / "own.yaml"
    assert catalog.get("hf.co/o/r:q4_k_m").name == "hf.co/o/r:Q4_K_M"
    for name in ("me/x", "x:v1", "own:v1", "huggingface.co/o/r:Q4_K_M"):
        with pytest.raises(UnknownModel):
            catalog.get(name)


def test_what_cannot_be_served_is_listed_by_the_doctor_and_breaks_nothing(catalog, store):
    add_model(store, "good:latest", model=b"weights").with_name(".DS_Store").write_text("")
    add_model(store, "text:latest").write_text("{")
    add_model(store, "big:cloud", config={"remote_host": "https://cloud.example"})
    add_model(store, "mlx:latest", tensor=b"piece")
    add_model(store, "params:latest", model=b"weights", params={"stop": "x"})
    add_model(store, "range:latest", model=b"weights", params={"top_p": 2})
    escaping = add_model(store, "escape:latest")
    escaping.write_text(json.dumps({"layers": [{"mediaType": f"{LAYER}model", "digest": "../x"}]}))
    add_model(store, "lost:latest", model=b"lost")
    blob_in(store, b"lost").unlink()
    add_model(store, "cut:latest", model=b"cut short")
    blob_in(store, b"cut short").write_bytes(b"cut")
    causes = {
        "text:latest": "Its manifest is malformed",
        "big:cloud": "stub for a model in Ollama's cloud",
        "mlx:latest": "MLX",
        "params:latest": "stop should be a list",
        "range:latest": "top_p should be",
        "escape:latest": "digest",
        "lost:latest": "is missing",
        "cut:latest": "has 3 of 9 bytes",
    }
    refusals = {"big:cloud": Forbidden, "mlx:latest": InvalidRequest}  # the store is not at fault

    assert names(catalog) == ["good:latest"]
    found = {finding.model: finding for finding in check_catalog(catalog)}
    assert found.keys() == causes.keys()
    for name, cause in causes.items():
        assert (found[name].code, cause in found[name].message) == ("broken_manifest", True)
        with pytest.raises(refusals.get(name, BrokenConfig), match=cause):
            catalog.get(name)


def test_the_catalog_follows_the_store(catalog, store):
    manifest = add_model(store, "m:latest", model=b"weights")
    blob = blob_in(store, b"weights")
    blob.unlink()
    assert names(catalog) == []
    blob.with_name(blob.name.replace("-", ":")).write_bytes(b"weights")  # as very old stores do
    assert names(catalog) == ["m:latest"]

    add_model(store, "m:latest", model=b"newer")
    assert catalog.is_stale(catalog.get("m"))
    manifest.unlink()
    assert names(catalog) == []


@pytest.mark.slow
def test_a_large_store_is_read_once_and_its_weights_never(folder, store, monkeypatch):
    for number in range(500):
        add_model(store, f"m{number}:latest", model=b"weights", system=f"You are {number}.")
    catalog, read = Catalog(folder, stores=[OllamaStore(store)]), []
    catalog.refresh()  # a file that was written just now is read again
    monkeypatch.setattr("pathlib.Path.open", lambda path, *_, **__: read.append(path))

    assert (len(names(catalog)), read) == (500, [])
