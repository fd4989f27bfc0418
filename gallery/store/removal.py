"""Removes the files that an install made, and no others."""

import itertools
import logging
import os
from contextlib import suppress
from pathlib import Path

from gallery.errors import GalleryError, explaining_file_errors
from gallery.store.disk import publish_text, sha256_of
from gallery.store.folder_configs import named_files, read_configs
from gallery.store.layout import ModelPaths, blob_sha256, flat_name, is_store_link
from gallery.store.record import InstallRecord, read_record, read_records, recorded_name
from gallery.store.unfinished import discard, list_unfinished, stop_or_refuse
from gallery.store.workspace import locked_workspace
from gallery.uris import without_password

log = logging.getLogger(__name__)


def remove(name: str, folder: Path, config_file: Path | None = None) -> list[Path]:
    """Delete what installing `name` made, and return it. What stays is logged as a warning.

    It is a model's name, or the source that the model was installed from.
    """
    with explaining_file_errors(folder):
        installed = recorded_name(name, folder) or _installed_from(name, folder)
        left = [one for one in list_unfinished(folder) if one.is_called(installed or name)]
    if left and not installed:
        discard(left[0])
        return [left[0].path]
    if not installed:
        _refuse_namesake(name, folder)
    layout = ModelPaths(folder, installed or name)

    with explaining_file_errors(folder):
        unfinished = layout.workspace.exists()
        if not unfinished and not layout.record.exists():
            raise _not_installed(layout)
        with locked_workspace(layout.workspace, lambda _: stop_or_refuse(layout.workspace, name)):
            record = read_record(layout.record)
            deleted = _remove_recorded(layout, record, config_file) if record else []
    return [*deleted, layout.workspace] if unfinished else deleted


def _installed_from(source: str, folder: Path) -> str | None:
    source = without_password(source).lower()
    entry_name = flat_name(source.rpartition("@")[2])
    records = read_records(folder)
    names = [name for name, record in records.items() if record.source.lower() == source]
    # LocalAI's records give no source.
    names += [n for n, record in records.items() if n.lower() == entry_name and not record.source]
    return min(names, key=lambda name: name.lower() != entry_name, default=None)


def _refuse_namesake(source: str, folder: Path) -> None:
    name = recorded_name(flat_name(source.rpartition("@")[2]), folder)
    if name and (record := read_records(folder).get(name)) and record.source:
        raise GalleryError(
            f"{without_password(source)} is not installed. The {name} that is here came from "
            f"{record.source}, and `podium models remove {name}` deletes that."
        )


def remove_superseded(layout: ModelPaths, workspace: Path) -> None:
    """Deletes the blobs that a model had before it was replaced, unless something names them."""
    if (record := read_record(layout.record)) is None:
        return
    blobs = [name for name in record.files_by_name if blob_sha256(name)]
    if not (blobs := [name for name in blobs if name not in (record.config_file or "")]):
        return
    configs = read_configs(layout.folder)
    for name in blobs:
        path = layout.recorded_path(name)
        if not (path.exists() and any(config.uses(path) for config in configs)):
            path.unlink(missing_ok=True)
    record.files = [file for file in record.files or [] if (layout.folder / file.filename).exists()]
    publish_text(record.dump(), layout.record, workspace)


def _remove_recorded(
    layout: ModelPaths, record: InstallRecord, config_file: Path | None
) -> list[Path]:
    files = {layout.recorded_path(name): sha256 for name, sha256 in record.checksums.items()}
    configs = read_configs(layout.folder, config_file)
    others = [config for config in configs if config.path != layout.config]
    other_installs = {
        layout.folder / filename: f"{name}.yaml"
        for name, other in read_records(layout.folder).items()
        if name != layout.name and (layout.folder / f"{name}.yaml").exists()
        for filename in other.checksums
    }
    # The YAML goes first and the record last, so that an interrupted removal can be repeated.
    deleted = _remove_config(layout.config, record)
    shared = False
    for path, sha256 in files.items():
        is_link = is_store_link(path)
        if not (path.is_file() or is_link):
            continue
        if path in other_installs:
            log.warning(f"Kept {path}: it was installed with {other_installs[path]} too.")
        elif users := [one.path.name for one in others if path.exists() and one.uses(path)]:
            log.warning(f"Kept {path}: it is named in {', '.join(users)}.")
            shared = True
        elif not is_link and (path.is_symlink() or (sha256 and sha256_of(path) != sha256.lower())):
            log.warning(f"Kept {path}: it is not the file that was installed.")
        else:
            path.unlink()
            deleted.append(path)
            with suppress(OSError):  # the first folder that is not empty
                for parent in path.relative_to(layout.folder).parents[:-1]:
                    (layout.folder / parent).rmdir()
    if not shared:  # otherwise the record stays, so that a later install or removal knows the file
        layout.record.unlink()
        deleted.append(layout.record)
    return deleted


def _remove_config(path: Path, record: InstallRecord) -> list[Path]:
    if not path.exists():
        return []
    if record.wrote(path):
        path.unlink()
        return [path]
    suffixes = itertools.chain([".bak"], (f".{n}.bak" for n in itertools.count(2)))
    backups = (path.with_name(path.name + suffix) for suffix in suffixes)
    backup = path.rename(next(backup for backup in backups if not os.path.lexists(backup)))
    log.warning(f"Kept {path.name} as {backup}: it differs from the install record.")
    return []


def _not_installed(layout: ModelPaths) -> GalleryError:
    name, folder = layout.name, layout.folder
    configs = read_configs(folder) if folder.is_dir() else []
    preface = f"{name} was not installed from a gallery, so its files are yours to delete:"
    for config in configs:
        if (model := config.model(name)) is None:
            continue
        if len(config.models or []) > 1:
            return GalleryError(f"{preface} take its entry out of {config.path}.")
        others = [other for other in configs if other is not config]
        own_files = [
            path
            for path in dict.fromkeys(named_files(model, folder))
            if layout.holds(path) and not any(other.uses(path) for other in others)
        ]
        return GalleryError(f"{preface} {', '.join(map(str, [config.path, *own_files]))}")
    for loose_file in (folder / name, layout.weights):
        if loose_file.exists():
            return GalleryError(f"{preface} {loose_file}")
    return GalleryError(f"{folder} holds no model named {name!r}. See `podium models list`.")
