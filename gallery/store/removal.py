"""Removes the files that an install made, and no others."""

import itertools
import logging
import os
from contextlib import suppress
from pathlib import Path

from gallery.errors import GalleryError, explaining_file_errors
from gallery.store.disk import sha256_of
from gallery.store.folder_configs import named_files, read_configs
from gallery.store.layout import ModelPaths
from gallery.store.record import InstallRecord, read_record, read_records
from gallery.store.workspace import locked_workspace

log = logging.getLogger(__name__)


def remove(name: str, folder: Path, config_file: Path | None = None) -> list[Path]:
    """Delete what installing `name` made, and return it. What stays is logged as a warning."""
    layout = ModelPaths(folder, name)

    def refuse_to_wait(_: object) -> None:
        raise GalleryError(f"{name} is being installed. Stop that or let it end, then try again.")

    with explaining_file_errors(folder):
        unfinished = layout.workspace.exists()
        if not unfinished and not layout.record.exists():
            raise _not_installed(layout)
        with locked_workspace(layout.workspace, refuse_to_wait):
            record = read_record(layout.record)
            deleted = _remove_recorded(layout, record, config_file) if record else []
    return [*deleted, layout.workspace] if unfinished else deleted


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
        if not path.is_file():
            continue
        if path in other_installs:
            log.warning(f"Kept {path}: it was installed with {other_installs[path]} too.")
        elif users := [config.path.name for config in others if config.uses(path)]:
            log.warning(f"Kept {path}: it is named in {', '.join(users)}.")
            shared = True
        elif path.is_symlink() or (sha256 and sha256_of(path) != sha256.lower()):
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
