"""The place in a file that a warning or an error is about."""

from typing import NamedTuple


class FileLocation(NamedTuple):
    file: str
    line: int | None = None  # a model file and a folder have no lines

    def __str__(self) -> str:
        return escaped(f"{self.file}:{self.line}" if self.line else self.file)


def escaped(text: str) -> str:
    """A file's name may have bytes that are not UTF-8, which JSON and protobuf cannot carry."""
    return text.encode(errors="backslashreplace").decode()


def is_utf8(text: str) -> bool:
    return escaped(text) == text
