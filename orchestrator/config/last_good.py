"""Keeps a model's last valid config in force when an edit breaks its YAML."""

from dataclasses import replace
from pathlib import Path

from backends.registry import is_hub_id
from orchestrator.config.sources import BrokenModel, Model, ModelSource
from orchestrator.notice import Notice, NoticeCode

BROKEN_EDIT = NoticeCode.BROKEN_EDIT


def keep_last_good(source: ModelSource, earlier: ModelSource) -> None:
    before = {entry.name: entry for entry in earlier.entries if isinstance(entry, Model)}
    source.entries = [_unless_lost(entry, before.get(entry.name)) for entry in source.entries]
    source.note_problems()
    if not source.problems:
        return
    valid = {entry.name for entry in source.entries if isinstance(entry, Model)}
    message = (
        f"The YAML has an error, so the model keeps its earlier settings. {source.problems[0]}"
    )
    notice = Notice(BROKEN_EDIT, message, location=source.problem_locations[source.problems[0]])
    kept = {
        entry.name: replace(entry, notices=(*_own_notices(entry), notice))
        for entry in earlier.entries
        if isinstance(entry, Model) and entry.name not in valid
    }
    source.entries = [entry for entry in source.entries if entry.name not in kept]
    source.entries += kept.values()
    source.named_files |= earlier.named_files


def _own_notices(model: Model) -> list[Notice]:
    return [notice for notice in model.notices if notice.code != BROKEN_EDIT]


def _unless_lost(entry: Model | BrokenModel, before: Model | None) -> Model | BrokenModel:
    """An edit from a file that is there to one that is not is most likely a typo."""
    if (
        isinstance(entry, BrokenModel)
        or before is None
        or entry.config.worker
        or entry.config.alias
    ):
        return entry
    is_found = Path(entry.location).is_absolute() or is_hub_id(entry.location)
    was_here = Path(before.location).is_absolute() and Path(before.location).exists()
    if is_found or not was_here or entry.config.backend != before.config.backend:
        return entry
    place = entry.locate("parameters", "model")
    problem = f"{place}: There is no {entry.location!r} in {entry.folder}."
    if ("parameters", "model") not in entry.lines:
        typos = [note.message for note in entry.notices if note.code == NoticeCode.UNKNOWN_KEY]
        problem = " ".join(
            [f"{place}: parameters.model is no longer set. Put it back.", *typos[:1]]
        )
    return BrokenModel(entry.name, problem, location=place)
