"""The import of a folder that stays the user's. It is kept apart, and follows its source."""

import hashlib
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gallery.errors import GalleryError, explaining_file_errors
from gallery.importer.output_types import AUTO
from gallery.importer.process import import_checkpoint
from gallery.progress import OnProgress
from gallery.store.disk import publish, user_cache
from gallery.store.workspace import locked_workspace
from gallery.uris import projector_beside

FOLDER = ".imported"
FORMAT = 1  # a higher one has every folder imported again
# The name never changes, so that a remote worker replaces its copy rather than keeping both.
_GGUF = "model.gguf"
_SOURCE_NOTE = "source.txt"
_READ_ENDINGS = (".safetensors", ".json", ".model", ".jinja", ".txt")


@dataclass(frozen=True)
class KeptImport:
    source: Path
    base_name: str
    stamp: Path  # written last; its name stands for the state of the source's files

    @property
    def path(self) -> Path:
        return self.stamp.with_name(_GGUF)

    @property
    def is_current(self) -> bool:
        return all(map(os.path.exists, (self.stamp, self.path)))

    def make(self, on_progress: OnProgress) -> None:
        """Unless it is current. It replaces the import of an earlier state of the source."""
        home = self.path.parent
        with explaining_file_errors(home):
            home.mkdir(parents=True, exist_ok=True)
            with locked_workspace(home / "work", on_progress) as workspace:
                if self.is_current:
                    return
                shutil.rmtree(workspace)  # what a killed import left
                workspace.mkdir()
                (home / _SOURCE_NOTE).write_bytes(os.fsencode(os.path.relpath(self.source, home)))
                # First, since the disk may not hold both.
                for stale in (*home.glob("*.stamp"), *home.glob("*.gguf")):
                    stale.unlink()
                _delete_orphans(home.parent)
                with tempfile.TemporaryDirectory(dir=workspace) as scratch:
                    self._import(Path(scratch, self.path.name), on_progress)

    def _import(self, made: Path, on_progress: OnProgress) -> None:
        import_checkpoint(self.source, made, AUTO, on_progress, self.base_name)
        if _stamp_name(self.source) != self.stamp.name:
            raise GalleryError(f"{self.source} changed while it was read. Ask again.")
        if projector_beside(made).exists():
            publish(projector_beside(made), projector_beside(self.path))
        publish(made, self.path)
        self.stamp.touch()


def kept_import(source: Path, base_name: str, models_folder: Path) -> KeptImport:
    """In the models folder, or in the user's cache if that is read-only. Give absolute paths."""
    inside = source.relative_to(models_folder) if source.is_relative_to(models_folder) else source
    name = _stamp_name(source)
    own = models_folder / FOLDER / _home_name(inside, base_name) / name
    cached = user_cache() / "imported" / _home_name(source, base_name) / name
    found = next(filter(os.path.exists, (own, cached)), None)
    nearest = next(filter(os.path.exists, own.parents))
    return KeptImport(source, base_name, found or (own if os.access(nearest, os.W_OK) else cached))


def source_files(source: Path) -> list[Path]:
    """Those that an import may read."""
    files = [*source.glob("[!.]*"), *source.glob("additional_chat_templates/*")]
    return sorted(path for path in files if path.name.endswith(_READ_ENDINGS))


def _stamp_name(source: Path) -> str:
    states = []
    for path in source_files(source):
        with suppress(OSError):  # the import says what is missing
            status = path.stat()
            states.append((path.name, status.st_size, status.st_mtime_ns))
    return f"{_digest(FORMAT, states)}.stamp"


def _home_name(source: Path, base_name: str) -> str:
    return f"{source.name[:40]}-{_digest(str(source), base_name)}"


def _digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:12]


def _delete_orphans(root: Path) -> None:
    """The imports of folders that have since been deleted or renamed."""
    for note in root.glob(f"*/{_SOURCE_NOTE}"):
        with suppress(OSError):
            source = os.path.normpath(note.parent / os.fsdecode(note.read_bytes()))
            if not Path(source).exists():
                shutil.rmtree(note.parent)
