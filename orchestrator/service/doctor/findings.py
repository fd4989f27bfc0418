"""The doctor's findings and reports, and the line that each finding points to."""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from orchestrator.config.catalog import Model
from orchestrator.notice import Notice, NoticeCode

Severity = Literal["error", "warning"]

_PLACED = re.compile(r"([^\n]+?):(\d+): (.*)", re.DOTALL)
# Keys that a backend's message may name. Others, such as `name`, are also ordinary words.
_KEY_IN_PROSE = re.compile(r"\b(?:[a-z]+_[a-z_]+|mmap|mmlock|parallel)\b")
_ERROR_NOTICES = frozenset(
    {
        NoticeCode.UNKNOWN_KEY,
        NoticeCode.BAD_REGEX,
        NoticeCode.TEMPLATE_FAILED,
        NoticeCode.MESSAGE_LOST,
        NoticeCode.MARKER_DROPPED,
        NoticeCode.EMPTY_REPLY,
    }
)


class FileLocation(NamedTuple):
    file: str
    line: int | None = None  # a model file and a folder have no lines


@dataclass(frozen=True)
class Finding:
    model: str | None  # None if it is about the folder
    severity: Severity
    code: str
    file: str
    line: int | None
    message: str


@dataclass
class ModelReport:
    """One model's memory and context, and the checks that were skipped."""

    name: str
    memory_bytes: int | None = None  # what a load takes of main memory
    unchecked: str | None = None  # why some checks could not be made
    context_size: int | None = None
    context_reason: str | None = None
    placement: str | None = None


@dataclass
class Report:
    available_bytes: int
    models: list[ModelReport] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def error(model: Model, code: str, place: FileLocation, message: str) -> Finding:
    return Finding(model.name, "error", code, *place, message)


def warning(model: Model, code: str, place: FileLocation, message: str) -> Finding:
    return Finding(model.name, "warning", code, *place, message)


def from_notice(model: Model, notice: Notice, otherwise: FileLocation) -> Finding:
    place, message = split_place(notice.message, otherwise)
    rate = error if notice.code in _ERROR_NOTICES else warning
    return rate(model, notice.code, place, message)


def place_of(model: Model, *key: str | int) -> FileLocation:
    """The line of a key, or of its nearest parent. A model with no YAML has only its own file."""
    if model.file is None:
        return FileLocation(model.location)
    file, _, line = model.where(*key).rpartition(":")
    return FileLocation(file, int(line))


def place_named_in(model: Model, message: str) -> FileLocation:
    """The first key that the message names and the YAML sets; else the model file's line."""
    for name in _KEY_IN_PROSE.findall(message):
        for key in ((name,), ("parameters", name)):
            if key in model.lines:
                return place_of(model, *key)
    return place_of(model, "parameters", "model")


def split_place(message: str, otherwise: FileLocation) -> tuple[FileLocation, str]:
    """Messages about a config start with `file:line: `."""
    found = _PLACED.fullmatch(message)
    return (FileLocation(found[1], int(found[2])), found[3]) if found else (otherwise, message)
