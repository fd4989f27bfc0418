"""The progress reports of downloads and imports."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class FileProgress:
    """In bytes."""

    sha256: str  # "" if it is not known
    done: int
    total: int


@dataclass(frozen=True)
class Progress:
    stage: str
    done: int
    total: int
    unit: Literal["bytes", "tensors"]
    file: FileProgress | None = field(default=None, compare=False)  # the one being downloaded


OnProgress = Callable[[Progress], None]
