"""The record of which files a hub repository in a model's own YAML was resolved to.

`hf://owner/repo:Q4_K_M` names no file, and only the hub can say which one it means. The answer is
kept in `.hub/`, so that the model later loads without the network and stays at its commit.
"""

import hashlib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from gallery.store.record import InstalledFile


class RepositoryRecord(BaseModel):
    reference: str  # as `HubPath.reference` writes it, or an image's URI
    model: str  # the file or folder to load, inside the models folder
    files: list[InstalledFile]
    projector: str | None = None  # the model's `mmproj`, unless its YAML names one
    settings: dict[str, Any] = {}  # of an image: the YAML that its layers amount to


def repository_record_path(folder: Path, reference: str) -> Path:
    digest = hashlib.sha256(ascii(reference).encode()).hexdigest()[:16]
    return folder / ".hub" / f"{digest}.json"


def read_repository_record(folder: Path, reference: str) -> RepositoryRecord | None:
    """None for a damaged one too, since it can be made again."""
    try:
        return RepositoryRecord.model_validate_json(
            repository_record_path(folder, reference).read_bytes()
        )
    except (OSError, ValidationError):
        return None
