"""The progress reports of downloads and imports."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Progress:
    stage: str
    done: int
    total: int
    unit: Literal["bytes", "tensors"]


OnProgress = Callable[[Progress], None]
