"""Reads a GGUF file's metadata and its list of tensors, in a process that has no engine."""

import math
import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from gallery.errors import GalleryError

STRING, ARRAY = 8, 9
# By GGUF's number for each type.
NUMBER_CODES = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
MOST_ITEMS = 2**22  # the largest vocabularies have a few hundred thousand tokens
MOST_BYTES = 2**26  # of one value
MOST_DIMENSIONS = 4


@dataclass(frozen=True)
class GgufTensor:
    name: str
    shape: tuple[int, ...]
    type: int  # ggml's number for it


@dataclass(frozen=True)
class GgufFile:
    metadata: dict[str, Any]
    tensors: tuple[GgufTensor, ...]

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture", ""))

    @property
    def num_parameters(self) -> int:
        return sum(math.prod(tensor.shape) for tensor in self.tensors)

    def hyperparameter(self, key: str) -> Any:
        """Such as `context_length`. None if it is absent."""
        return self.metadata.get(f"{self.architecture}.{key}")


def read_gguf(path: Path, *, with_arrays: bool = False) -> GgufFile:
    """Without `with_arrays`, each array, such as the vocabulary, is skipped and given as None."""
    try:
        with path.open("rb") as file:
            return _GgufReader(file, with_arrays).read()
    except OSError as error:
        raise GalleryError(f"{path} cannot be read: {error.strerror}.") from error
    except (struct.error, KeyError, ValueError, OverflowError) as error:
        raise GalleryError(f"{path} is not a GGUF file, or is damaged.") from error


class _GgufReader:
    def __init__(self, file: BinaryIO, with_arrays: bool) -> None:
        self._file = file
        self._with_arrays = with_arrays

    def read(self) -> GgufFile:
        if self._file.read(4) != b"GGUF" or self._number("I") not in (2, 3):
            raise ValueError("no known version of GGUF")
        num_tensors, num_keys = self._count(MOST_ITEMS), self._count(MOST_ITEMS)
        metadata = {self._text(): self._value() for _ in range(num_keys)}
        return GgufFile(metadata, tuple(self._tensor() for _ in range(num_tensors)))

    def _tensor(self) -> GgufTensor:
        name = self._text()
        shape = self._numbers("Q", self._count(MOST_DIMENSIONS, "I"))
        kind, _offset = self._number("I"), self._number("Q")
        return GgufTensor(name, shape, kind)

    def _value(self) -> Any:
        if (kind := self._number("I")) == ARRAY:
            return self._array()
        return self._text() if kind == STRING else self._number(NUMBER_CODES[kind])

    def _array(self) -> list[Any] | None:
        kind, count = self._number("I"), self._count(MOST_ITEMS)
        if self._with_arrays and kind == STRING:
            return [self._text() for _ in range(count)]
        if self._with_arrays:
            return list(self._numbers(NUMBER_CODES[kind], count))
        read, seek, length = self._file.read, self._file.seek, struct.Struct("<Q").unpack
        if kind == STRING:
            for _ in range(count):
                seek(length(read(8))[0], os.SEEK_CUR)
        else:
            seek(count * struct.calcsize(NUMBER_CODES[kind]), os.SEEK_CUR)
        return None

    def _text(self) -> str:
        (text,) = self._numbers("s", self._count(MOST_BYTES))
        return str(text, errors="replace")

    def _count(self, most: int, code: str = "Q") -> int:
        if (count := int(self._number(code))) > most:
            raise ValueError(f"a count of {count}")
        return count

    def _number(self, code: str) -> Any:
        return self._numbers(code, 1)[0]

    def _numbers(self, code: str, count: int) -> tuple[Any, ...]:
        layout = f"<{count}{code}"
        return struct.unpack(layout, self._file.read(struct.calcsize(layout)))
