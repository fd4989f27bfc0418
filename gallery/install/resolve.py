"""Step 1, resolve: make an entry for a hub repository, or for a file or a config by its URL."""

import logging
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from gallery.documents import read_json
from gallery.errors import GalleryError
from gallery.importer.gptq.settings import is_gptq, transformers_runs_gptq
from gallery.importer.output_types import AUTO, USUAL_TYPE
from gallery.importer.process import check_checkpoint
from gallery.install.plan import read_base, with_shards
from gallery.sources.entry import Entry, GalleryFile, HubImport
from gallery.sources.gguf_choice import USUAL_QUANTISATION, choose_gguf, projector_of
from gallery.sources.hub import Hub, Snapshot
from gallery.transfer.network import HttpClient
from gallery.transfer.trust import TrustPolicy
from gallery.uris import (
    HUB,
    HubPath,
    filename_of,
    hub_path,
    hub_repository,
    is_config,
    is_projector,
    is_uri,
    shards_of,
    stem_of,
    url_of,
    without_password,
)

__all__ = ["USUAL_QUANTISATION", "entry_for", "entry_for_config", "entry_for_folder"]

log = logging.getLogger(__name__)


class _CheckpointConfig(BaseModel):
    model_type: str = ""
    architectures: list[str] | None = None


def entry_for(reference: str, trust: TrustPolicy) -> Entry:
    if is_config(reference):
        return entry_for_config(reference, trust)
    if repository := hub_repository(reference):
        entry = _repository_entry(repository, trust)
    elif hub := hub_path(reference):
        entry = _hub_file_entry(hub, _paths_beside(hub, trust))
    elif is_uri(reference):
        if not reference.lower().startswith("file://"):
            url_of(reference)  # refuses the schemes that cannot be fetched
        entry = _file_entry(GalleryFile(filename=filename_of(reference), uri=reference))
    else:
        raise GalleryError(
            f"{reference!r} is not a gallery's model, a repository such as owner/repo:Q4_K_M, or "
            "a URL. A file on this machine needs no install: give its path to `podium run`."
        )
    return entry.model_copy(update={"source": without_password(reference), "trust": trust})


def entry_for_config(url: str, trust: TrustPolicy) -> Entry:
    """A base document of a gallery, or a model's own YAML."""
    base = read_base(url, trust)
    name = base.name or str(base.config_file.get("name") or stem_of(filename_of(url)) or "model")
    found = {"name": name, "source": without_password(url), "trust": trust}
    return Entry.model_validate(dict(base) | found)


def entry_for_folder(where: HubPath, trust: TrustPolicy) -> Entry:
    """A repository that is kept as a folder, even if the importer could convert it."""
    with HttpClient(trust) as network:
        snapshot = Snapshot.of(*Hub(network).files(where.repository, where.revision))
    overrides = {"artifacts": [_artifact(where.repository, snapshot)]}
    return Entry(name=where.repository.partition("/")[2], overrides=overrides, trust=trust)


def _artifact(repository: str, snapshot: Snapshot) -> dict[str, Any]:
    """Of a checkpoint, only what transformers reads: many hold their weights in several formats."""
    needed = [*snapshot.files, "*.model", "*_Dense/*.json", "*_Dense/*.safetensors"]
    patterns = needed if snapshot.is_checkpoint else []
    return {"source": {"repo": repository, "revision": snapshot.commit, "allow_patterns": patterns}}


def _file_entry(file: GalleryFile) -> Entry:
    if not (name := stem_of(file.filename)):
        raise GalleryError(f"{without_password(file.uri)} names no file. Give a file's address.")
    if is_projector(name):
        raise GalleryError(
            f"{without_password(file.uri)} is a projector, and not a model. Install its model, "
            "or give this address as `mmproj` in that model's YAML."
        )
    files = with_shards(file)
    return Entry(name=name, files=files, overrides={"parameters": {"model": files[0].filename}})


def _hub_file_entry(where: HubPath, paths: list[str]) -> Entry:
    """With its projector, if the repository's `paths` hold one."""

    def file_at(path: str) -> GalleryFile:
        uri = replace(where, path=path).uri
        return GalleryFile(filename=f"{where.repository}/{path}", uri=uri)

    entry = _file_entry(file_at(where.path))
    if not (path := projector_of(shards_of(where.path)[0], paths)):
        return entry
    projector = file_at(path)
    overrides = entry.overrides | {"mmproj": projector.filename}
    files = [*entry.files, *with_shards(projector)]
    return entry.model_copy(update={"files": files, "overrides": overrides})


def _paths_beside(where: HubPath, trust: TrustPolicy) -> list[str]:
    if where.path.lower().endswith(".gguf"):
        # A mirror may serve files and no listings. The download says what else is wrong.
        with suppress(GalleryError), HttpClient(trust) as network:
            return list(Hub(network).files(where.repository, where.revision)[1])
    return []


def _repository_entry(where: HubPath, trust: TrustPolicy) -> Entry:
    with HttpClient(trust) as network:
        hub = Hub(network)
        commit, files = hub.files(where.repository, where.revision)
        snapshot = Snapshot.of(commit, files)
        if snapshot.is_checkpoint and not where.quantisation:
            entry = _checkpoint_entry(hub, where.repository, snapshot)
        else:
            path = choose_gguf(where.repository, list(files), where.quantisation)
            entry = _hub_file_entry(HubPath(where.repository, commit, path), list(files))
    return entry.model_copy(update={"urls": [f"{HUB}/{where.repository}"]})


def _checkpoint_entry(hub: Hub, repository: str, snapshot: Snapshot) -> Entry:
    """An import if the importer takes the checkpoint, and otherwise a folder for transformers."""
    name = repository.partition("/")[2]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        hub.fetch(snapshot, list(snapshot.settings), folder, lambda _: None)
        config = read_json(_CheckpointConfig, folder / "config.json")
        overrides: dict[str, Any] = {}
        if any(kind.endswith("ForSequenceClassification") for kind in config.architectures or []):
            overrides["reranking"] = True
        elif "modules.json" in snapshot.settings:
            overrides["embeddings"] = True
        is_packed = is_gptq(folder)
        try:
            check_checkpoint(folder)
        except GalleryError as refusal:
            reason = str(refusal).replace(temporary, repository)
            if is_packed and not transformers_runs_gptq():
                raise GalleryError(f"{repository} cannot be served. {reason}") from None
            log.warning(f"{repository} is kept as it is, for the transformers backend. {reason}")
            overrides |= {"backend": "transformers", "artifacts": [_artifact(repository, snapshot)]}
            return Entry(name=name, overrides=overrides)

    output = ""
    if config.model_type == "whisper":
        overrides["backend"], output = "whisper", f"ggml-{name}.bin"
    # Only text generators are large enough for quantising to be worth its error.
    kind = AUTO if is_packed else "f16" if overrides else USUAL_TYPE
    imported = HubImport(repository=repository, revision=snapshot.commit, type=kind, output=output)
    return Entry(name=name, overrides=overrides, podium_import=imported)
