"""Saves a model that is made here, of another model or of files that are already in the folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gallery.errors import InvalidModel, explaining_file_errors
from gallery.install.blobs import Blobs
from gallery.ollama_names import name_key
from gallery.store.disk import publish_text
from gallery.store.folder_configs import named_files, read_configs
from gallery.store.layout import ModelPaths, blob_sha256, flat_name
from gallery.store.record import (
    VERSION,
    InstalledFile,
    InstallRecord,
    Provenance,
    read_record,
    read_records,
    recorded_name,
)
from gallery.store.removal import remove_superseded
from gallery.store.workspace import locked_workspace
from gallery.yaml_reader import MAX_FILE_MB, dump_yaml


def save_model(name: str, config: Mapping[str, Any], blobs: Blobs) -> None:
    """It replaces an installed model of that name, but never a YAML that someone has written."""
    folder = blobs.folder
    with explaining_file_errors(folder):
        layout = ModelPaths(folder, recorded_name(name, folder) or flat_name(name))
        text = dump_yaml({"name": name} | {k: v for k, v in config.items() if k != "name"})
        if len(text.encode()) > MAX_FILE_MB * 1_000_000 // 2:  # the record holds it too
            raise InvalidModel(f"The texts of {name} are too long for a YAML file. Shorten them.")
        folder.mkdir(parents=True, exist_ok=True)
        with locked_workspace(layout.workspace, lambda _: None) as workspace:
            refuse_taken_name(name, folder)
            earlier = read_record(layout.record)
            for path in _paths_in(config):
                if sha256 := blob_sha256(path):
                    blobs.place(sha256)
            files = (earlier.files_by_name if earlier else {}) | _shared_files(config, folder)
            record = InstallRecord(
                name=layout.name,
                config_file=text,
                files=list(files.values()),
                podium=Provenance(version=VERSION),
            )
            publish_text(record.dump(), layout.record, workspace)
            publish_text(text, layout.config, workspace)
            remove_superseded(layout, workspace)


def refuse_taken_name(name: str, folder: Path) -> None:
    if not folder.is_dir():
        return
    layout = ModelPaths(folder, recorded_name(name, folder) or flat_name(name))
    record = read_record(layout.record)
    for config in read_configs(folder):
        names = [str(model.get("name") or config.path.stem) for model in config.models or ()]
        is_ours = config.path == layout.config and record and record.podium
        if is_ours and record and record.wrote(config.path):
            continue
        if config.path == layout.config or name_key(name) in map(name_key, names):
            raise InvalidModel(
                f"{config.path} takes the name {name}, and has settings that Podium did not "
                "write, so it is not replaced. Choose another name, or move that file away."
            )


def _paths_in(config: Mapping[str, Any]) -> list[str]:
    weights = (config.get("parameters") or {}).get("model")
    paths = [weights, config.get("mmproj"), config.get("draft_model")]
    return [
        path for path in (*paths, *(config.get("lora_adapters") or ())) if isinstance(path, str)
    ]


def _shared_files(config: Mapping[str, Any], folder: Path) -> dict[str, InstalledFile]:
    """Those that Podium put there, so that the last model to use one takes it away."""
    records = read_records(folder).values()
    known = {name: file for record in records for name, file in record.files_by_name.items()}
    paths = (path for path in named_files(dict(config), folder) if path.is_relative_to(folder))
    names = (path.relative_to(folder).as_posix() for path in paths)
    return {
        name: known.get(name) or InstalledFile(filename=name, sha256=blob_sha256(name))
        for name in names
        if name in known or name.startswith("ollama/sha256-")
    }
