"""The model that one manifest of an Ollama store gives, served from where its blobs are."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from gallery.documents import parse_json
from gallery.errors import CloudModel, GalleryError, NoGgufFile
from gallery.ollama.manifest import Layer, Manifest
from gallery.ollama.recipe import layers_of
from gallery.ollama.store import OllamaStore, read_small
from gallery.ollama_names import OllamaName
from gallery.store.layout import blob_name
from orchestrator.config.files import WatchedFiles, cannot_read
from orchestrator.config.parse import validate_config
from orchestrator.config.sources import BrokenModel, Model, ModelSource
from orchestrator.config.templates import TemplateTexts
from orchestrator.errors import BrokenConfig, Forbidden, InvalidRequest, PodiumError
from orchestrator.location import FileLocation

# Nothing is broken in these, and the client has to choose another model.
_REFUSALS: dict[type[Exception], type[PodiumError]] = {
    CloudModel: Forbidden,
    NoGgufFile: InvalidRequest,
}


def read_manifest_source(
    path: Path, name: OllamaName, store: OllamaStore, folder: Path
) -> ModelSource:
    source = ModelSource()
    refusal: type[PodiumError] = BrokenConfig
    try:
        with source.files.reading():
            source.entries.append(_stored_model(path, name, store, folder, source.files))
        return source
    except OSError as error:
        cause = cannot_read(Path(error.filename or path), error)
    except (GalleryError, BrokenConfig) as error:
        cause = str(error).replace(f"{path} ", "Its manifest ")
        refusal = _REFUSALS.get(type(error), refusal)
    problem = f"{path}: Ollama's model {name} is not served. {cause}"
    place = FileLocation(str(path))
    source.entries.append(BrokenModel(str(name), problem, location=place, refusal=refusal))
    return source


def store_faults(store: OllamaStore) -> Iterator[str]:
    """A store that is not there has none, since Ollama may never have run."""
    try:
        next((store.root / "manifests").iterdir(), None)
    except FileNotFoundError:
        return
    except OSError as error:
        yield cannot_read(store.root / "manifests", error)


def _stored_model(
    path: Path, name: OllamaName, store: OllamaStore, folder: Path, files: WatchedFiles
) -> Model:
    def blob(layer: Layer) -> Path:
        files.watch(store.blob(layer.sha256))
        return store.whole_blob(layer)

    files.watch(path)
    content = read_small(path)
    manifest = parse_json(Manifest, content, path)
    raw = {"name": str(name)} | manifest.recipe(lambda layer: read_small(blob(layer))).config()
    config = validate_config(raw)
    # `raw` keeps the paths that a copy in the models folder would have.
    places = {blob_name(layer.sha256): str(blob(layer)) for layer in manifest.gguf_layers()}
    weights = places[config.parameters.model]
    in_place = {
        "parameters": config.parameters.model_copy(update={"model": weights}),
        "mmproj": places.get(config.mmproj or ""),
        "draft_model": places.get(config.draft_model or ""),
        "lora_adapters": tuple(places[adapter] for adapter in config.lora_adapters),
    }
    return Model(
        name=config.name,
        config=config.model_copy(update=in_place),
        file=None,
        location=weights,
        folder=folder.absolute(),
        templates=TemplateTexts(ollama=config.template.ollama or ""),
        notices=(),
        raw=raw,
        manifest=path,
        manifest_digest=hashlib.sha256(content).hexdigest(),
        layers=layers_of(raw),
    )
