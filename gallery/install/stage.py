"""Step 5, stage: gather every file of a plan, by reusing, fetching, unpacking or importing it."""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from gallery.errors import GalleryError
from gallery.importer.config import read_identity
from gallery.importer.process import check_checkpoint, import_checkpoint
from gallery.install.fetch import FetchedFile, fetch, locate, locate_artifact
from gallery.install.plan import InstallPlan
from gallery.install.unpack import unpack_archives
from gallery.ollama.store import OllamaStore
from gallery.progress import OnProgress
from gallery.sources.entry import HubImport
from gallery.sources.hub import Hub
from gallery.store.disk import refuse_existing, require_free_space, sha256_of
from gallery.store.layout import blob_sha256, destination, is_store_link
from gallery.store.record import InstalledFile
from gallery.transfer.network import HttpClient
from gallery.uris import projector_beside, without_password


class Stager:
    """Gathers one install's files in its workspace, and changes nothing in the models folder.

    `own` is the files of this model's earlier install, and `known` those of every install.
    """

    def __init__(
        self,
        folder: Path,
        workspace: Path,
        own: Mapping[str, InstalledFile],
        known: Mapping[str, InstalledFile],
        on_progress: OnProgress,
        stores: Sequence[OllamaStore] = (),
    ) -> None:
        self.stores = stores
        self.folder, self.workspace = folder, workspace
        self.own, self.known = own, known
        self.on_progress = on_progress
        self.commit: str | None = None  # that an import was made from

    def prepare(self, plan: InstallPlan) -> list[FetchedFile]:
        """Every clash with a file in the folder is found before anything large is fetched."""
        ready = [self._template(t.name, t.content, n) for n, t in enumerate(plan.templates)]
        source = plan.entry.podium_import
        outputs = [plan.model_file] if source else []
        if (projector := plan.imported_projector) and projector in self.own:
            outputs.append(projector)
        imported = {name: self._present(name, None, "") for name in outputs}
        for name, found in imported.items():
            if not found:
                refuse_existing(destination(self.folder, name))
        absent = []
        for item in plan.downloads:
            file = item.file
            if found := self._present(file.filename, without_password(file.uri), file.sha256):
                ready.append(found)
                continue
            if file.sha256:  # without one, the hub's checksum may yet show it to be the same
                refuse_existing(self.folder / file.filename)
            absent.append(item)

        located = [locate(item, self.stores) for item in absent]
        located += [file for artifact in plan.artifacts for file in locate_artifact(*artifact)]
        wanted = []
        for pending in located:
            path = destination(self.folder, pending.filename)
            if found := self._present(pending.filename, pending.uri, ""):
                ready.append(found)
            elif pending.remote.digest and path.is_file() and pending.remote.matches(path):
                ready.append(FetchedFile(pending.filename, path, sha256_of(path), pending.uri))
            else:
                refuse_existing(path)
                wanted.append(pending)

        ready += fetch(wanted, self.workspace, self.on_progress)
        members = unpack_archives(ready, self.folder, self.workspace, self.on_progress)
        if source and not all(imported.values()):
            made = self._import(source, plan)
            imported = {file.filename: imported.get(file.filename) or file for file in made}
        ready += filter(None, imported.values())
        return list({file.filename: file for file in members + ready}.values())

    def _present(self, filename: str, uri: str | None, sha256: str) -> FetchedFile | None:
        """The file, if it is in place and is known to be the one that is meant."""
        path = destination(self.folder, filename)
        if not path.is_file():
            if is_store_link(path):
                path.unlink()  # Ollama has deleted the blob
            return None
        if sha256 and blob_sha256(filename) == sha256 and not path.is_symlink():
            return FetchedFile(filename, path, sha256, uri)  # it was checked before it got the name
        own, known = self.own.get(filename), self.known.get(filename)
        # Even if the user has since replaced it, or the entry has a new address for it.
        if own and (own.uri == uri or (sha256 and own.sha256 == sha256)):
            return FetchedFile(filename, path, own.sha256 or "", uri)
        if sha256 and sha256_of(path) == sha256:
            return FetchedFile(filename, path, sha256, uri)
        if not sha256 and uri and known and known.uri == uri:
            return FetchedFile(filename, path, known.sha256 or "", uri)
        return None

    def _template(self, name: str, content: str, number: int) -> FetchedFile:
        filename, sha256 = f"{name}.tmpl", hashlib.sha256(content.encode()).hexdigest()
        if found := self._present(filename, None, sha256):
            return found
        refuse_existing(self.folder / filename)
        draft = self.workspace / f"template-{number}"
        draft.write_bytes(content.encode())
        return FetchedFile(filename, draft, sha256)

    def _import(self, source: HubImport, plan: InstallPlan) -> list[FetchedFile]:
        checkpoint, output = self.workspace / "checkpoint", self.workspace / "output"
        shutil.rmtree(output, ignore_errors=True)  # what a killed import left
        output.mkdir(exist_ok=True)
        with HttpClient(plan.entry.trust) as network:
            hub = Hub(network)
            snapshot = hub.snapshot(source.repository, source.revision)
            snapshot.delete_strays(checkpoint)
            # At its peak an import holds the download, an unquantised copy and the result.
            unquantised_bytes = sum(remote.size or 0 for remote in snapshot.weights.values())
            missing_bytes = snapshot.missing_bytes(checkpoint)
            require_free_space(
                self.workspace, missing_bytes + unquantised_bytes + source.size_bytes
            )

            hub.fetch(snapshot, list(snapshot.settings), checkpoint, self.on_progress)
            try:
                check_checkpoint(checkpoint)
            except GalleryError:
                shutil.rmtree(checkpoint)  # there is nothing to resume
                raise
            projector = plan.imported_projector if read_identity(checkpoint).has_projector else None
            if projector and projector not in self.own:
                refuse_existing(destination(self.folder, projector))
            hub.fetch(snapshot, list(snapshot.weights), checkpoint, self.on_progress)

        weights = output / "model.partial"
        import_checkpoint(checkpoint, weights, source.type, self.on_progress)
        self.commit = snapshot.commit
        made = {plan.model_file: weights, projector: projector_beside(weights)}
        return [FetchedFile(name, path, sha256_of(path)) for name, path in made.items() if name]
