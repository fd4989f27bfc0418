"""The files that a model's YAML names by URI, and their paths in the models folder."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from backends.registry import find_backend, without_build
from gallery.errors import GalleryError
from gallery.sources.projector_choice import model_words
from gallery.store.folder_configs import read_configs
from gallery.store.repositories import RepositoryRecord, repository_record_path
from gallery.uris import (
    HubPath,
    hub_repository,
    is_image,
    is_uri,
    legacy_name,
    local_name,
    possible_names,
    projector_name,
    url_of,
)
from orchestrator.config.files import WatchedFiles
from orchestrator.config.schema.model import ModelConfig

# The others load a repository's folder, and can fetch one by its id themselves.
_SINGLE_FILE_BACKENDS = ("llama-cpp", "whisper")
_FILE_ENDINGS = (".gguf", ".bin", ".onnx", ".safetensors")


class ModelDownload(NamedTuple):
    filename: str  # inside the models folder; for a repository, its `HubPath.reference`
    uri: str
    sha256: str  # "" if the YAML gives none

    @property
    def is_repository(self) -> bool:
        """Whether the hub or a registry has yet to say which files are meant."""
        return self.uri == f"hf://{self.filename}" and hub_repository(self.uri) is not None


class ImageDownload(ModelDownload):
    """All the layers of an `ollama://` or `oci://` URI."""

    is_repository = True


def are_one_file(files: Collection[ModelDownload]) -> bool:
    checksums = {file.sha256 for file in files}
    return (len(checksums) == 1 and "" not in checksums) or len(set(map(_address_of, files))) == 1


def _address_of(file: ModelDownload) -> str:
    """Its URL, which is the same for each form of its URI."""
    try:
        return url_of(file.uri)
    except GalleryError:  # the download says why
        return file.uri


def resolve_uris(
    config: ModelConfig, folder: Path, files: WatchedFiles
) -> tuple[ModelConfig, tuple[ModelDownload, ...]]:
    """The config with paths in the place of its URIs, and the downloads that fill those paths."""
    # Only an attached backend is still called autogptq here, and that one reads a folder.
    is_attached = without_build(config.backend or "") == "autogptq"
    backend = None if is_attached else find_backend(config.backend or "")
    loads_folder = bool(config.backend) and not (backend and backend.name in _SINGLE_FILE_BACKENDS)
    listed = {
        file.filename: ModelDownload(file.filename, file.uri, file.sha256 or "")
        for file in config.download_files
    }
    found: dict[str, ModelDownload] = {}
    projectors: dict[str, str] = {}  # of repositories, by the file of their model

    def is_path(written: str) -> bool:
        """`sub/name:tag` and `sub/name@v2` can be a path as well as a repository."""
        # An alias, a remote worker or an external backend may use any name for its model.
        is_foreign = bool(config.alias or config.worker or (config.backend and not backend))
        is_file = written in listed or written.lower().endswith(_FILE_ENDINGS)
        path = folder / written
        if is_foreign or is_file:
            return True
        if {":", "@"} & set(written):
            return files.exists(path)
        if loads_folder or not backend or not hub_repository(written):
            return True  # or an id, which transformers fetches itself
        # A folder of this name may hold no more than what was fetched from the repository.
        return files.exists(path / "config.json") or (files.exists(path) and not path.is_dir())

    def resolve(written: str, *, as_folder: bool) -> str:
        if not is_uri(written) and (is_path(written) or not hub_repository(written)):
            return written
        name, earlier = local_name(written), legacy_name(written)
        if is_uri(written) and earlier != name and _has_only(folder, earlier, name, files):
            name = earlier
        elif is_image(written) and not files.exists(folder / name):
            record = whole_record(written, folder, files)
            downloads = _hosted(record) if record else [ImageDownload(name, written, "")]
            found.update((file.filename, file) for file in downloads)
            return record.model if record else name
        elif repository := hub_repository(written):
            name, projectors[name], downloads = _resolve_repository(
                repository, as_folder, folder, files
            )
            found.update((file.filename, file) for file in downloads)
            return name
        found[name] = ModelDownload(name, written, "")
        return name

    def resolve_projector(written: str) -> str:
        if not is_uri(written):
            return written
        if hub_repository(written):
            name = resolve(written, as_folder=False)
            return projectors.get(name) or name
        name = _projector_path(written, folder, files)
        found[name] = ModelDownload(name, written, "")
        return name

    model = resolve(config.parameters.model, as_folder=loads_folder)
    projector = resolve_projector(config.mmproj) if config.mmproj else projectors.get(model)
    changes = {
        "mmproj": projector or None,
        "parameters": config.parameters.model_copy(update={"model": model}),
        "draft_model": config.draft_model and resolve(config.draft_model, as_folder=False),
    }
    return config.model_copy(update=changes), tuple((found | listed).values())


def _projector_path(uri: str, folder: Path, files: WatchedFiles) -> str:
    """LocalAI keeps it under its bare name. Such a file is used, unless it may be another's."""
    own, bare = projector_name(uri), local_name(uri)
    if not _has_only(folder, bare, own, files):
        return own
    if model_words(bare):
        return bare
    try:
        with files.reading():
            models = [model for config in read_configs(folder) for model in config.models or ()]
    except OSError:
        return own
    others = {str(model.get("mmproj")) for model in models} - {uri}
    return own if any(bare in possible_names(other) for other in others) else bare


def _has_only(folder: Path, present: str, absent: str, files: WatchedFiles) -> bool:
    is_there = files.exists(folder / present) and os.path.isfile(folder / present)  # noqa: PTH113
    return is_there and not files.exists(folder / absent)


def _resolve_repository(
    repository: HubPath, as_folder: bool, folder: Path, files: WatchedFiles
) -> tuple[str, str, list[ModelDownload]]:
    """Its model, its projector or "", and its downloads.

    Until all its files are here, its reference stands in for the path.
    """
    if as_folder and repository == HubPath(repository.repository):
        return repository.repository, "", []
    reference = repository.reference(as_folder=as_folder)
    if record := whole_record(reference, folder, files):
        return record.model, record.projector or "", _hosted(record)
    return reference, "", [ModelDownload(reference, f"hf://{reference}", "")]


def whole_record(reference: str, folder: Path, files: WatchedFiles) -> RepositoryRecord | None:
    """What a repository or an image was resolved to, if all its files are here."""
    record = _read_record(repository_record_path(folder, reference), files)
    is_whole = record and all(files.exists(folder / file.filename) for file in record.files)
    return record if is_whole else None


def _hosted(record: RepositoryRecord) -> list[ModelDownload]:
    """A Ray node that does not share the folder fetches these."""
    return [
        ModelDownload(one.filename, one.uri, one.sha256 or "") for one in record.files if one.uri
    ]


def _read_record(path: Path, files: WatchedFiles) -> RepositoryRecord | None:
    """None for a damaged one too, since it can be made again."""
    files.watch(path)
    try:
        with files.reading():
            return RepositoryRecord.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return None
