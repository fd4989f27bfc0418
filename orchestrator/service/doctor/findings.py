"""The doctor's findings and reports, and the line that each finding points to."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from orchestrator.config.catalog import Model
from orchestrator.location import FileLocation, escaped
from orchestrator.notice import Notice, NoticeCode

Severity = Literal["error", "warning"]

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


@dataclass(frozen=True)
class Finding:
    model: str | None  # None if it is about the folder
    severity: Severity
    code: str
    file: str
    line: int | None
    message: str

    def __post_init__(self) -> None:
        model = self.model and escaped(self.model)
        vars(self).update(model=model, file=escaped(self.file), message=escaped(self.message))


@dataclass
class ModelReport:
    """One model's memory and context, and the checks that were skipped."""

    name: str
    memory_bytes: int | None = None  # what a load takes of main memory
    unchecked: str | None = None  # why some checks could not be made
    context_size: int | None = None
    context_reason: str | None = None
    placement: str | None = None
    cpu_kernels: str | None = None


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
    place = notice.location or otherwise
    rate = error if notice.code in _ERROR_NOTICES else warning
    return rate(model, notice.code, place, without_place(notice.message, place))


def without_place(message: str, place: FileLocation) -> str:
    """A finding has its place in fields, so its message need not start with it."""
    return message.removeprefix(f"{place}: ")


def place_of(model: Model, *key: str | int) -> FileLocation:
    """The line of a key, or of its nearest parent. A model with no YAML has only its own file."""
    return model.locate(*key) or FileLocation(model.source)


def place_of_first(model: Model, keys: Iterable[str]) -> FileLocation:
    """The line of the first of these dotted keys that the YAML sets, or else the model file's."""
    for dotted in keys:
        for key in (tuple(dotted.split(".")), ("parameters", dotted)):
            if key in model.lines:
                return place_of(model, *key)
    return place_of(model, "parameters", "model")
