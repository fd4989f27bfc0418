"""Tells without a worker whether a model's file is one that only Ollama can load."""

from pathlib import Path

from backends.ollama_only import FileTraits, why_only_ollama
from gallery.errors import GalleryError
from gallery.gguf_file import read_gguf
from orchestrator.config.catalog import Catalog
from orchestrator.errors import PodiumError


def why_refused(name: str, catalog: Catalog) -> str:
    """In the words that its first request would get, or "" if the file is an ordinary one."""

    def text_at(key: str, index: int) -> str | None:
        items = read_gguf(path, with_arrays=True).metadata.get(key)
        item = items[index] if isinstance(items, list) and index < len(items) else None
        return item if isinstance(item, str) else None

    try:
        header = read_gguf(path := Path(catalog.get(name).location))
        rows = {tensor.name: (*tensor.shape, 1, 1)[1] for tensor in header.tensors}
        reason = why_only_ollama(FileTraits(header.metadata, rows, text_at))
    except (PodiumError, GalleryError):
        return ""  # another engine's file, or one whose load says what is wrong
    return reason and f"{name} cannot be served, as its file {reason}"
