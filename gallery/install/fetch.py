"""Step 3, fetch: ask the hosts about a plan's files, and download them into a workspace."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from gallery.errors import GalleryError, NotFound, UntrustedSource
from gallery.install.images import manifest_of, weights_layer
from gallery.install.plan import InstallPlan, PlannedDownload
from gallery.ollama.archives import extract_gguf
from gallery.ollama.registry import remote_image
from gallery.ollama.store import OllamaStore, find_blob
from gallery.progress import FileProgress, OnProgress, Progress
from gallery.sources.entry import Artifact, GalleryFile
from gallery.sources.hub import Hub
from gallery.store.disk import require_free_space, sha256_of
from gallery.transfer.download import RemoteFile, bytes_on_disk, download, probe
from gallery.transfer.network import HttpClient
from gallery.transfer.trust import TrustPolicy
from gallery.uris import (
    HubPath,
    hub_path,
    is_image,
    is_projector,
    local_path,
    url_of,
    without_password,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PendingFile:
    """A file to download, with what its host says of its size and checksum."""

    filename: str
    uri: str
    remote: RemoteFile
    trust: TrustPolicy
    held: Path | None = None  # the blob of an Ollama store that has the same bytes
    packed: GalleryFile | None = None  # what to take out of it, if it is a container's layer


@dataclass(frozen=True)
class FetchedFile:
    """A whole file, in the workspace or already in its place."""

    filename: str
    path: Path
    sha256: str
    uri: str | None = None


def locate(item: PlannedDownload, stores: Sequence[OllamaStore] = ()) -> PendingFile:
    """Asks the file's host for its size, and the hub for a checksum if there is none."""
    file = item.file
    if held := _held(stores, file.sha256):
        remote = RemoteFile(file.uri, held.stat().st_size, file.sha256)
        return PendingFile(file.filename, without_password(file.uri), remote, item.trust, held)
    pending = _locate_layer(item, stores) if is_image(file.uri) else _locate_file(item)
    return pending if file.sha256 else replace(pending, held=_held(stores, pending.remote.digest))


def _held(stores: Sequence[OllamaStore], sha256: str) -> Path | None:
    """Ollama can leave a damaged blob under its final name, so it is checked like a download."""
    if not (blob := find_blob(stores, sha256)):
        return None
    if sha256_of(blob) == sha256:
        return blob
    log.warning(f"{blob} does not match its checksum, so the file is downloaded.")
    return None


def _locate_layer(item: PlannedDownload, stores: Sequence[OllamaStore]) -> PendingFile:
    file, image = item.file, remote_image(item.file.uri, item.trust)
    manifest = manifest_of(image, stores)
    layer = weights_layer(manifest, file.uri, of_projector=is_projector(file.filename))
    packed = file if layer.kind == "archive" else None
    digest = layer.sha256 if packed else file.sha256 or layer.sha256
    remote = RemoteFile(image.blob_url(layer), layer.size or None, digest)
    return PendingFile(file.filename, file.uri, remote, image.trust, packed=packed)


def _locate_file(item: PlannedDownload) -> PendingFile:
    file, remote = item.file, None
    with HttpClient(item.trust) as network:
        hub = hub_path(file.uri)
        if hub and not file.sha256:
            try:
                remote = Hub(network).files(hub.repository, hub.revision)[1].get(hub.path)
            except UntrustedSource:
                raise
            except GalleryError as error:  # a mirror may serve files and no listings
                log.warning(f"Cannot look up the checksum of {file.filename}. {error}")
        url = file.uri if local_path(file.uri) else url_of(file.uri)
        try:
            remote = remote or probe(network, url, file.sha256)
        except NotFound as error:
            if not (hub and file.sha256):
                raise
            remote = _find_moved(Hub(network), hub, file.sha256, error)
    return PendingFile(file.filename, without_password(file.uri), remote, item.trust)


def _find_moved(hub: Hub, wanted: HubPath, sha256: str, absence: NotFound) -> RemoteFile:
    """Publishers rename files and squash their history. The checksum still says which is meant."""
    for revision in dict.fromkeys([wanted.revision, "main"]):
        with suppress(NotFound):
            for path, remote in hub.files(wanted.repository, revision)[1].items():
                if remote.digest == sha256:
                    log.warning(
                        f"{wanted.uri} is gone. Taking {path} of {revision} in its place, "
                        "which has the same SHA-256."
                    )
                    return remote
    raise NotFound(
        f"{absence} No other file of {wanted.repository} was found with its SHA-256, so its "
        "publisher may have replaced it. Update the gallery or Podium, or take a current file "
        f"with `podium models install {wanted.repository}`."
    ) from absence


def locate_artifact(artifact: Artifact, trust: TrustPolicy) -> list[PendingFile]:
    """The files of a repository, which go into the folder `<owner>/<repo>`."""
    source = artifact.source
    with HttpClient(trust) as network:
        commit, files = Hub(network).files(source.repo, source.revision)
    wanted = [
        PendingFile(f"{source.repo}/{path}", HubPath(source.repo, commit, path).uri, remote, trust)
        for path, remote in files.items()
        if any(fnmatchcase(path, pattern) for pattern in source.allow_patterns or ["*"])
        and not any(fnmatchcase(path, pattern) for pattern in [".*", *source.ignore_patterns])
    ]
    if not wanted:
        raise GalleryError(f"{source.repo} has no file that fits the entry. Check its patterns.")
    return wanted


def download_bytes(plan: InstallPlan) -> int:
    """The total size of the plan's files, according to their hosts."""
    wanted = [locate(item) for item in plan.downloads]
    wanted += [file for artifact in plan.artifacts for file in locate_artifact(*artifact)]
    return sum(file.remote.size or 0 for file in wanted)


def fetch(
    wanted: Sequence[PendingFile], workspace: Path, on_progress: OnProgress
) -> list[FetchedFile]:
    paths = [_download_path(file, workspace) for file in wanted]
    sizes = [file.remote.size or 0 for file in wanted]
    missing = (
        max(0, size - bytes_on_disk(path))
        for file, size, path in zip(wanted, sizes, paths, strict=True)
        if not file.held
    )
    require_free_space(workspace, sum(missing))
    total = 0 if any(file.remote.size is None for file in wanted) else sum(sizes)
    ready, before = [], 0

    def report(file_bytes: int) -> None:
        own = FileProgress(sha256, file_bytes, remote.size or 0)
        on_progress(Progress("downloading", before + file_bytes, total, "bytes", own))

    for file, path in zip(wanted, paths, strict=True):
        remote = file.remote
        sha256 = remote.digest if remote.algorithm == "sha256" else ""
        if not remote.digest:
            log.warning(f"No checksum is known for {file.filename}, so it is not verified.")
        if file.held:
            path = _link_beside(path, file.held)
            report(path.stat().st_size)
        else:
            with HttpClient(file.trust) as network:
                download(network, remote, path, report, file.filename)
        before += path.stat().st_size
        if file.packed:
            path, sha256 = extract_gguf(path, file.packed)
        ready.append(FetchedFile(file.filename, path, sha256 or sha256_of(path), file.uri))
    return ready


def _link_beside(download_path: Path, blob: Path) -> Path:
    """Under a name of its own, since a download that resumed through it would write to the blob."""
    link = download_path.with_suffix(".link")
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(blob)
    return link


def _download_path(file: PendingFile, workspace: Path) -> Path:
    """Named for its content, so that the bytes of another version are never resumed."""
    remote = file.remote
    identity = (file.filename, remote.digest or (remote.url, remote.size, remote.version))
    return workspace / "downloads" / hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]
