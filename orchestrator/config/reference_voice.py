"""Finding the recording whose voice a speech model imitates."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gallery.store.reference_voice import voice_places
from orchestrator.config.files import WatchedFiles


@dataclass(frozen=True)
class ReferenceVoice:
    key: tuple[str, ...]  # the one that names it
    name: str  # its path from the models folder, which it may leave, or an absolute one


def find_voice(
    written: object, model_file: str, folder: Path, fetched: Iterable[str], files: WatchedFiles
) -> str:
    """Its path from `folder`, where it may be missing. Raises ValueError for a bad value."""
    if not isinstance(written, str) or "\0" in written:
        raise ValueError("should be the path of one sound file, such as voices/anna.wav")
    # LocalAI allows any path. One that is in the folder must not be listed as a model.
    for root in (folder.absolute(), folder.resolve()):
        if Path(written).is_relative_to(root):
            return str(Path(written).relative_to(root))
    beside_model, in_folder = voice_places(written, model_file)
    path = folder / beside_model
    is_beside = path in (folder / name for name in fetched) or files.exists(path)
    return str(beside_model if is_beside else in_folder)
