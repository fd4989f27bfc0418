"""Where a YAML's prompt_cache_path leads. A gallery may have written it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the command line needs only the default, and must start quickly
    from orchestrator.config.catalog import Model

PROMPT_CACHE_BYTES = 20 * 10**9  # the default limit of a folder


def own_cache_folder(model: "Model") -> Path | None:
    """None if there is none, or if it would lead out of the models folder, also by a link."""
    written = model.config.prompt_cache_path
    if not written or "\0" in written:
        return None
    path = model.folder / os.path.normpath(written.lstrip("/"))  # LocalAI joins an absolute one too
    real, folder = (Path(os.path.realpath(one)) for one in (path, model.folder))
    return model.folder / real.relative_to(folder) if real.is_relative_to(folder) else None
