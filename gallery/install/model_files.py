"""Fetching the files that a model's own YAML names by URI."""

import hashlib
import os
from pathlib import Path

from gallery.documents import validate
from gallery.errors import explaining_file_errors
from gallery.install.plan import PlannedDownload, with_shards
from gallery.progress import OnProgress
from gallery.sources.entry import GalleryFile
from gallery.store.disk import publish
from gallery.store.layout import check_filename, destination
from gallery.store.workspace import locked_workspace
from gallery.transfer.trust import OPERATOR, TrustPolicy


def fetch_model_file(
    uri: str,
    filename: str,
    sha256: str | None,
    folder: Path,
    on_progress: OnProgress,
    trust: TrustPolicy = OPERATOR,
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

    from gallery.install.fetch import (
        fetch,
        locate,
        unpack_archives,  # httpx is slow to import
    )

    key = hashlib.sha256(os.fsencode(filename)).hexdigest()[:16]
    with explaining_file_errors(folder):
        destination(folder, filename)
        folder.mkdir(parents=True, exist_ok=True)
        with locked_workspace(folder / f".download-{key}", on_progress) as workspace:
            wanted = [locate(PlannedDownload(part, trust)) for part in missing()]
            files = fetch(wanted, workspace, on_progress)
            # An archive comes last, since its presence says that the work is done.
            for ready in reversed(files + unpack_archives(files, folder, workspace, on_progress)):
                if not os.path.lexists(path := destination(folder, ready.filename)):
                    publish(ready.path, path)
    return folder / filename
