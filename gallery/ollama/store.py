"""Ollama's own folder of models. Podium only ever reads it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gallery.errors import GalleryError, InvalidModel
from gallery.ollama.manifest import MAX_TEXT_BYTES, Layer
from gallery.ollama_names import OllamaName, name_key, parse_name


@dataclass(frozen=True)
class OllamaStore:
    root: Path  # absolute

    def manifests(self) -> Iterator[tuple[OllamaName, Path]]:
        """Like Ollama, it passes over a file that no name stands for, such as `.DS_Store`."""
        for path in sorted(self.root.glob("manifests/*/*/*/*")):
            host, namespace, model, tag = path.parts[-4:]
            try:
                yield parse_name(f"{host}/{namespace}/{model}:{tag}"), path
            except InvalidModel:
                continue

    def manifest_of(self, name: OllamaName) -> Path | None:
        key = name_key(str(name))
        return next((path for own, path in self.manifests() if name_key(str(own)) == key), None)

    def blob(self, sha256: str) -> Path:
        """Where it is, or would be. Very old stores have a colon in the name."""
        usual, old = (self.root / "blobs" / f"sha256{mark}{sha256}" for mark in "-:")
        return old if not os.path.isfile(usual) and os.path.isfile(old) else usual  # noqa: PTH113

    def whole_blob(self, layer: Layer) -> Path:
        path = self.blob(layer.sha256)
        which = f"The blob of its {layer.kind or 'config'} layer, {path},"
        if not path.is_file():
            raise GalleryError(f"{which} is missing. Pull the model again.")
        if (size := path.stat().st_size) < layer.size:
            raise GalleryError(f"{which} has {size:,} of {layer.size:,} bytes. Pull it again.")
        return path


def read_small(path: Path) -> bytes:
    """A manifest, or a blob of text."""
    if not path.is_file():  # a pipe would block for ever
        raise GalleryError(f"{path} is not a file. Pull the model again.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise GalleryError(f"{path} has more than {MAX_TEXT_BYTES:,} bytes. Pull the model again.")
    return path.read_bytes()


def find_blob(stores: Sequence[OllamaStore], sha256: str) -> Path | None:
    paths = (store.blob(sha256) for store in stores)
    return next((path for path in paths if os.access(path, os.R_OK) and path.is_file()), None)
