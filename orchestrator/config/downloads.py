"""The files that a model's YAML says where to fetch."""

from collections.abc import Collection
from typing import NamedTuple

from gallery.errors import GalleryError
from gallery.uris import url_of
from orchestrator.config.schema.model import ModelConfig
from orchestrator.config.schema.values import local_name


class ModelDownload(NamedTuple):
    filename: str  # inside the models folder
    uri: str
    sha256: str  # "" if the YAML gives none


def are_one_file(files: Collection[ModelDownload]) -> bool:
    checksums = {file.sha256 for file in files}
    return (len(checksums) == 1 and "" not in checksums) or len(set(map(_address_of, files))) == 1


def _address_of(file: ModelDownload) -> str:
    """The same for each way of writing it."""
    try:
        return url_of(file.uri)
    except GalleryError:  # the download says why
        return file.uri


def list_downloads(config: ModelConfig) -> tuple[ModelDownload, ...]:
    found = {
        name: ModelDownload(name, written, "")
        for written in (config.parameters.model, config.draft_model)
        if written and (name := local_name(written)) != written
    }
    for file in config.download_files:
        found[file.filename] = ModelDownload(file.filename, file.uri, file.sha256 or "")
    return tuple(found.values())


def with_local_names(config: ModelConfig) -> ModelConfig:
    parameters = config.parameters.model_copy(update={"model": local_name(config.parameters.model)})
    draft_model = config.draft_model and local_name(config.draft_model)
    return config.model_copy(update={"parameters": parameters, "draft_model": draft_model})
