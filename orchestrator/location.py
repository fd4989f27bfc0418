"""The place in a file that a warning or an error is about."""

from typing import NamedTuple


class FileLocation(NamedTuple):
    file: str
    line: int | None = None  # a model file and a folder have no lines

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file
