"""Step 6, publish: move the staged files into the models folder, with a record and the YAML."""

import logging
import os

from gallery.errors import GalleryError
from gallery.install.fetch import FetchedFile
from gallery.install.plan import InstallPlan
from gallery.install.stage import Stager
from gallery.store.disk import already_exists, publish, publish_text, sha256_of
from gallery.store.layout import ModelPaths, blob_sha256, destination
from gallery.store.record import VERSION, InstalledFile, InstallRecord, Provenance

log = logging.getLogger(__name__)


def publish_install(
    plan: InstallPlan,
    layout: ModelPaths,
    stager: Stager,
    staged: list[FetchedFile],
    earlier: InstallRecord | None,
    *,
    is_change: bool,
) -> None:
    """Unless `is_change`, an earlier install of this name keeps its settings."""
    own, known, workspace = stager.own, stager.known, stager.workspace
    files = {name: file for name, file in own.items() if (layout.folder / name).exists()}
    moves = []
    for ready in staged:
        path = destination(layout.folder, ready.filename)
        if blob_sha256(ready.filename) not in (None, ready.sha256):  # later pulls trust that name
            raise GalleryError(f"{ready.filename} is the name of another file's digest. Rename it.")
        if not os.path.lexists(path):
            moves.append((ready.path, path))
        elif ready.path != path and not (path.is_file() and sha256_of(path) == ready.sha256):
            raise already_exists(path)  # it came while we were downloading
        elif ready.filename not in known and not blob_sha256(ready.filename):
            continue  # the user's own copy, which a removal must leave
        files[ready.filename] = InstalledFile(
            filename=ready.filename, sha256=ready.sha256, uri=ready.uri
        )

    has_config = os.path.lexists(layout.config)
    is_untouched = earlier is not None and earlier.wrote(layout.config)
    if is_change and has_config and not is_untouched:
        log.warning(f"Kept your {layout.config}, so the settings of this install do not apply.")
    text = (earlier.config_file if earlier and not is_change else None) or plan.config_text
    commit = stager.commit or (earlier.podium.commit if earlier and earlier.podium else None)
    # The record comes first and the YAML last, so whatever a kill leaves is whole and known.
    publish_text(_record(plan, text, list(files.values()), commit).dump(), layout.record, workspace)
    for finished, path in reversed(moves):  # the file that a model is known by is listed first
        publish(finished, path)
    if is_untouched or not has_config:
        publish_text(text, layout.config, workspace)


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
