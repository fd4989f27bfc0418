"""Step 1, resolve, for `ollama://` and `oci://`: make an entry of an image's layers."""

import hashlib
import logging
from collections.abc import Sequence
from functools import partial

from gallery.documents import parse_json
from gallery.errors import GalleryError, UntrustedSource, explaining_file_errors
from gallery.ollama.manifest import Layer, Manifest
from gallery.ollama.recipe import Recipe
from gallery.ollama.registry import RemoteImage, remote_image
from gallery.ollama.store import OllamaStore, find_blob, read_small
from gallery.sources.entry import Entry, GalleryFile
from gallery.store.layout import blob_name
from gallery.transfer.trust import TrustPolicy

log = logging.getLogger(__name__)


def entry_for_image(
    uri: str,
    trust: TrustPolicy,
    stores: Sequence[OllamaStore] = (),
    *,
    insecure: bool = False,
    newest: bool = False,
) -> Entry:
    """A store's model of that name is taken as it is, unless `newest` asks the registry first."""
    image = remote_image(uri, trust, insecure=insecure)
    manifest = manifest_of(image, stores, newest=newest)
    if not manifest.of_kind("model") and manifest.of_kind("archive"):
        recipe = Recipe(weights=f"oci/{weights_layer(manifest, uri).sha256}.gguf")
        files = [GalleryFile(filename=recipe.weights, uri=uri)]
    else:
        recipe = _recipe(manifest, image, stores)
        files = [
            GalleryFile(
                filename=blob_name(layer.sha256), uri=image.blob_url(layer), sha256=layer.sha256
            )
            for layer in manifest.gguf_layers()
        ]
    return Entry(
        name=image.name,
        served_as=image.name,
        source=image.uri,
        trust=image.trust,
        overrides=recipe.config(),
        files=files,
        size=f"{sum(layer.size for layer in manifest.layers) / 1e6:.3f}MB",
    )


def manifest_of(
    image: RemoteImage, stores: Sequence[OllamaStore], *, newest: bool = False
) -> Manifest:
    stored = _stored_manifest(image, stores)
    if stored and not newest:
        return stored
    try:
        return image.manifest()
    except GalleryError as error:
        if stored is None or isinstance(error, UntrustedSource):
            raise
        log.warning(f"Taking {image.name} as Ollama's store has it. {error}")
        return stored


def weights_layer(manifest: Manifest, uri: str, *, of_projector: bool = False) -> Layer:
    """The layer that is one of an image's GGUF files, or the archive that should hold it."""
    layers = manifest.of_kind("projector")[:1] if of_projector else manifest.of_kind("model")[-1:]
    if not (layers := layers or manifest.of_kind("archive")):
        what = "projector" if of_projector else "GGUF model"
        raise GalleryError(f"{uri} has no {what} among its layers. Choose another image.")
    return max(layers, key=lambda layer: layer.size)


def _recipe(manifest: Manifest, image: RemoteImage, stores: Sequence[OllamaStore]) -> Recipe:
    try:
        recipe = manifest.recipe(partial(_read_blob, image, stores))
        recipe.config()
    except GalleryError as error:
        raise type(error)(f"{image.name} cannot be installed. {error}") from error
    return recipe


def _stored_manifest(image: RemoteImage, stores: Sequence[OllamaStore]) -> Manifest | None:
    for store in stores:
        if image.ollama_name and (path := store.manifest_of(image.ollama_name)):
            try:
                return parse_json(Manifest, read_small(path), path)
            except (GalleryError, OSError):
                continue  # the doctor lists it, and the registry has a sound one
    return None


def _read_blob(image: RemoteImage, stores: Sequence[OllamaStore], layer: Layer) -> bytes:
    if path := find_blob(stores, layer.sha256):
        with explaining_file_errors(path):
            if hashlib.sha256(content := read_small(path)).hexdigest() == layer.sha256:
                return content
    return image.read_blob(layer)
