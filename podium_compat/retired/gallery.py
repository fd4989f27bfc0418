"""The two halves of `resolve_uris`, from before it looked into the models folder."""

import os
from pathlib import Path

from orchestrator.config.downloads import ModelDownload, resolve_uris
from orchestrator.config.files import WatchedFiles
from orchestrator.config.schema.model import ModelConfig

_NO_FOLDER = Path(os.devnull)


def list_downloads(config: ModelConfig) -> tuple[ModelDownload, ...]:
    return resolve_uris(config, _NO_FOLDER, WatchedFiles())[1]


def with_local_names(config: ModelConfig) -> ModelConfig:
    return resolve_uris(config, _NO_FOLDER, WatchedFiles())[0]
