"""Runs the steps of an install for a URI in a model's own YAML, and writes no YAML itself."""

import hashlib
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import quote

from gallery.documents import validate
from gallery.errors import GalleryError, explaining_file_errors
from gallery.install.plan import InstallPlan, PlannedDownload, plan_install, with_shards
from gallery.ollama.store import OllamaStore
from gallery.progress import OnProgress
from gallery.sources.entry import GalleryFile
from gallery.store.disk import publish, publish_text
from gallery.store.layout import check_filename, destination
from gallery.store.record import InstalledFile
from gallery.store.repositories import (
    RepositoryRecord,
    read_repository_record,
    repository_record_path,
)
from gallery.store.unfinished import DOWNLOAD_PREFIX, SavedRequest, save_request
from gallery.store.workspace import locked_workspace
from gallery.transfer.trust import OPERATOR, TrustPolicy
from gallery.uris import HubPath, hub_path, is_image


def fetch_model_file(
    uri: str,
    filename: str,
    sha256: str | None,
    folder: Path,
    on_progress: OnProgress,
    trust: TrustPolicy = OPERATOR,
    stores: Sequence[OllamaStore] = (),
) -> Path:
    """Download the file unless it is there, with the other parts of a split GGUF.

    A file that is there is neither read nor replaced. An archive is unpacked beside itself.
    """
    file = validate(GalleryFile, {"uri": uri, "filename": filename, "sha256": sha256}, filename)
    check_filename(filename)

    def missing() -> list[GalleryFile]:
        return [part for part in with_shards(file) if not os.path.lexists(folder / part.filename)]

    if not missing():
        return folder / filename

    # httpx is slow to import.
    from gallery.install.fetch import fetch, locate
    from gallery.install.unpack import unpack_archives

    with explaining_file_errors(folder):
        destination(folder, filename)
        folder.mkdir(parents=True, exist_ok=True)
        with locked_workspace(_workspace_for(filename, folder), on_progress) as workspace:
            save_request(SavedRequest.of({}, reference=uri, name=filename), workspace)
            wanted = [locate(PlannedDownload(part, trust), stores) for part in missing()]
            files = fetch(wanted, workspace, on_progress)
            # An archive comes last, since its presence says that the work is done.
            for ready in reversed(files + unpack_archives(files, folder, workspace, on_progress)):
                if not os.path.lexists(path := destination(folder, ready.filename)):
                    publish(ready.path, path)
    return folder / filename


def fetch_repository(
    reference: str, folder: Path, on_progress: OnProgress, stores: Sequence[OllamaStore] = ()
) -> Path:
    """Fetch what an install of a `HubPath.reference` would, and return the file or folder to load.

    A file that an install has already brought is used, and not downloaded again.
    """
    if (where := hub_path(f"hf://{reference}")) is None:
        raise GalleryError(f"{reference!r} is not a repository. Write it as owner/repo.")
    # Two revisions have files of the same names.
    prefix = "" if where.revision == "main" else f"@{quote(where.revision, safe='')}/"
    make_plan = partial(_plan_repository, where, as_folder=reference.endswith("/"))
    return _fetch_recorded(reference, make_plan, folder, prefix, on_progress, stores)


def fetch_image(
    uri: str, folder: Path, on_progress: OnProgress, stores: Sequence[OllamaStore] = ()
) -> Path:
    """Likewise for an `ollama://` or `oci://` URI. Its record keeps what its other layers say."""
    from gallery.install.images import entry_for_image

    def make_plan() -> InstallPlan:
        return plan_install(entry_for_image(uri, OPERATOR, stores))

    return _fetch_recorded(uri, make_plan, folder, "", on_progress, stores)


def _fetch_recorded(
    reference: str,
    make_plan: Callable[[], InstallPlan],
    folder: Path,
    prefix: str,
    on_progress: OnProgress,
    stores: Sequence[OllamaStore],
) -> Path:
    from gallery.install.stage import Stager  # httpx is slow to import

    with explaining_file_errors(folder):
        (root := folder / prefix).mkdir(parents=True, exist_ok=True)
        with locked_workspace(_workspace_for(reference, folder), on_progress) as workspace:
            record = read_repository_record(folder, reference)
            if record and all((folder / file.filename).exists() for file in record.files):
                return folder / record.model
            save_request(SavedRequest.of({}, reference=reference, name=reference), workspace)
            plan = make_plan()
            own = {f.filename.removeprefix(prefix): f for f in (record.files if record else ())}
            staged = Stager(root, workspace, own, own, on_progress, stores).prepare(plan)
            plan = plan.completed_by([file.filename for file in staged])
            files = [
                InstalledFile(filename=prefix + file.filename, sha256=file.sha256, uri=file.uri)
                for file in staged
            ]
            record = RepositoryRecord(
                reference=reference,
                model=prefix + plan.model_file,
                files=files,
                projector=prefix + plan.projector_file if plan.projector_file else None,
                settings=plan.entry.overrides if is_image(reference) else {},
            )
            # The record comes first, so that whatever a kill leaves is known.
            publish_text(
                record.model_dump_json(), repository_record_path(folder, reference), workspace
            )
            for file in staged:
                if not os.path.lexists(path := destination(root, file.filename)):
                    publish(file.path, path)
    return folder / record.model


def _plan_repository(where: HubPath, *, as_folder: bool) -> InstallPlan:
    from gallery.install.resolve import entry_for, entry_for_folder

    if as_folder:
        return plan_install(entry_for_folder(where, OPERATOR))
    entry = entry_for(f"hf://{where.reference()}", OPERATOR)
    if source := entry.podium_import:
        # At the top of the folder, the result would be listed as a model of its own.
        output = Path(where.repository).with_name(source.output or f"{entry.name}.gguf")
        source = source.model_copy(update={"output": output.as_posix()})
    return plan_install(entry.model_copy(update={"podium_import": source}))


def _workspace_for(name: str, folder: Path) -> Path:
    return folder / f"{DOWNLOAD_PREFIX}{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}"
