"""Installing gallery entries into a models folder."""

import logging
import os
from pathlib import Path

from gallery.errors import GalleryError, explaining_file_errors
from gallery.install.plan import HasBackend, InstallOptions, InstallPlan, plan_install
from gallery.progress import OnProgress, Progress
from gallery.sources.entry import Entry
from gallery.store.disk import already_exists, publish, sha256_of
from gallery.store.folder_configs import model_file, read_configs
from gallery.store.layout import ModelPaths, destination, is_valid_name
from gallery.store.record import (
    VERSION,
    InstalledFile,
    InstallRecord,
    Provenance,
    read_record,
    read_records,
)
from gallery.store.removal import remove
from gallery.store.workspace import locked_workspace
from gallery.transfer.read import parse_yaml

__all__ = ["Progress", "install", "is_installed", "remove"]

log = logging.getLogger(__name__)


def is_installed(name: str, folder: Path) -> bool:
    """Whether a gallery installed `name`, and its YAML and files are all still there."""
    if not is_valid_name(name):
        return False
    layout = ModelPaths(folder, name)
    with explaining_file_errors(folder):
        record = read_record(layout.record)
        return record is not None and layout.config.exists() and record.is_whole(folder)


def install(
    entry: Entry,
    folder: Path,
    on_progress: OnProgress,
    choices: InstallOptions | None = None,
    has_backend: HasBackend = lambda _: True,
) -> Path:
    """Make whatever is missing of the entry's files, and return its YAML.

    The stages are downloading, unpacking, converting and quantising. One more, waiting, means
    that another process is installing the same name. A total of 0 is unknown. Whatever
    `on_progress` raises stops the install, which can then be resumed.
    """
    choices = choices or InstallOptions()
    layout = ModelPaths(folder, choices.name_for(entry))

    def is_done() -> bool:
        _refuse_other_source(entry, layout)
        return not choices.change_the_model and is_installed(layout.name, folder)

    with explaining_file_errors(folder):
        if is_done() and not layout.workspace.exists():
            return layout.config  # without writing, since the folder may be read-only
        plan = plan_install(entry, choices)
        plan.require_backend(has_backend)
        if entry.model_extra:
            log.warning(f"Ignored these keys of {entry.name}: {', '.join(entry.model_extra)}.")
        folder.mkdir(parents=True, exist_ok=True)
        with locked_workspace(layout.workspace, on_progress) as workspace:
            if not is_done():
                _install(plan, layout, workspace, choices.change_the_model, on_progress)
    return layout.config


def _install(
    plan: InstallPlan, layout: ModelPaths, workspace: Path, is_change: bool, on_progress: OnProgress
) -> None:
    earlier = read_record(layout.record)
    _refuse_clashes(plan, layout, earlier)
    if earlier and earlier.config_file and earlier.is_whole(layout.folder) and not is_change:
        _write(earlier.config_file, layout.config, workspace)
        return

    is_change = is_change or (earlier is not None and _is_superseded(earlier, plan, layout.folder))

    from gallery.install.stage import (
        Stager,  # httpx is slow to import, and most starts install nothing
    )

    own = earlier.files_by_name if earlier else {}
    records = read_records(layout.folder).values()
    known = {name: file for record in records for name, file in record.files_by_name.items()}
    stage = Stager(layout.folder, workspace, own, known, on_progress)
    files = {name: file for name, file in own.items() if (layout.folder / name).exists()}
    moves = []
    for ready in stage.prepare(plan):
        path = destination(layout.folder, ready.filename)
        if not os.path.lexists(path):
            moves.append((ready.path, path))
        elif ready.path != path and not (path.is_file() and sha256_of(path) == ready.sha256):
            raise already_exists(path)  # it came while we were downloading
        elif ready.filename not in known:
            continue  # the user's own copy, which a removal must leave
        files[ready.filename] = InstalledFile(
            filename=ready.filename, sha256=ready.sha256, uri=ready.uri
        )

    has_config = os.path.lexists(layout.config)
    is_untouched = earlier is not None and earlier.wrote(layout.config)
    if is_change and has_config and not is_untouched:
        log.warning(f"Kept your {layout.config}, so the settings of this install do not apply.")
    text = (earlier.config_file if earlier and not is_change else None) or plan.config_text
    commit = stage.commit or (earlier.podium.commit if earlier and earlier.podium else None)
    # The record comes first and the YAML last, so whatever a kill leaves is whole and known.
    _write(_record(plan, text, list(files.values()), commit).dump(), layout.record, workspace)
    for finished, path in reversed(moves):  # the file that a model is known by is listed first
        publish(finished, path)
    if is_untouched or not has_config:
        _write(text, layout.config, workspace)


def _is_superseded(earlier: InstallRecord, plan: InstallPlan, folder: Path) -> bool:
    """The model's file is lost, and the entry has since moved on to another."""
    lost = model_file(parse_yaml(earlier.config_file or "{}", plan.name).data)
    planned = {plan.model_file, *(item.file.filename for item in plan.downloads)}
    if not lost or lost not in earlier.checksums or lost in planned or (folder / lost).exists():
        return False
    log.warning(f"{lost} is missing, and {plan.name} now uses {plan.model_file} in its place.")
    return True


def _refuse_other_source(entry: Entry, layout: ModelPaths) -> None:
    record = read_record(layout.record)
    source = record and record.podium and record.podium.source
    if source and entry.source and source.lower() != entry.source.lower():
        raise GalleryError(
            f"{layout.name} was installed from {source}, not {entry.source}. Choose another "
            f"name, or run `podium models remove {layout.name}` first."
        )


def _refuse_clashes(plan: InstallPlan, layout: ModelPaths, record: InstallRecord | None) -> None:
    if record and record.podium is None:
        raise GalleryError(
            f"LocalAI installed {layout.name} here, and Podium will not change its files. "
            f"Run `podium models remove {layout.name}` first."
        )
    for config in read_configs(layout.folder):
        model = config.model(layout.name)
        if config.path != layout.config:
            clashes = model is not None
        else:
            # A YAML of the user's own that only lacks the weights is kept, and gets them.
            clashes = record is None and model_file(model) != plan.model_file
        if clashes:
            raise GalleryError(
                f"{config.path} is yours, and takes the name {layout.name}. "
                "Rename that model and its file, or install under another name."
            )


def _record(
    plan: InstallPlan, text: str, files: list[InstalledFile], commit: str | None
) -> InstallRecord:
    entry, source = plan.entry, plan.entry.podium_import
    return InstallRecord(
        name=plan.name,
        description=entry.description,
        license=entry.license,
        urls=entry.urls,
        config_file=text,
        files=files,
        podium=Provenance(
            version=VERSION,
            source=entry.source or None,
            variant=entry.variant or None,
            repository=source.repository if source else None,
            commit=commit,
            type=source.type if source else None,
        ),
    )


def _write(text: str, path: Path, workspace: Path) -> None:
    draft = workspace / "text.partial"
    draft.write_bytes(text.encode())
    publish(draft, path)
