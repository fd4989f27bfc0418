"""Reads a GGUF file's metadata and its list of tensors, in a process that has no engine."""

import math
import os
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from gallery.errors import GalleryError

STRING, ARRAY = 8, 9
# By GGUF's number for each type.
NUMBER_CODES = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
MOST_ITEMS = 2**22  # the largest vocabularies have a few hundred thousand tokens
MOST_BYTES = 2**26  # of one value
MOST_DIMENSIONS = 4
DEFAULT_ALIGNMENT = 32
# The weights and the bytes in one block, by ggml's number for each type of tensor.
BLOCKS = {
    0: (1, 4), 1: (1, 2), 2: (32, 18), 3: (32, 20), 6: (32, 22), 7: (32, 24), 8: (32, 34),
    10: (256, 84), 11: (256, 110), 12: (256, 144), 13: (256, 176), 14: (256, 210), 15: (256, 292),
    16: (256, 66), 17: (256, 74), 18: (256, 98), 19: (256, 50), 20: (32, 18), 21: (256, 110),
    22: (256, 82), 23: (256, 136), 24: (1, 1), 25: (1, 2), 26: (1, 4), 27: (1, 8), 28: (1, 8),
    29: (256, 56), 30: (1, 2), 34: (256, 54), 35: (256, 66), 39: (32, 17), 40: (64, 36),
    41: (128, 18),
}  # fmt: skip


def tensor_bytes(num_weights: int, tensor_type: int) -> int:
    """A type that is not known is taken to need one bit for each weight, which is the least."""
    weights, size = BLOCKS.get(tensor_type, (8, 1))
    return num_weights // weights * size


@dataclass(frozen=True)
class GgufTensor:
    name: str
    shape: tuple[int, ...]
    type: int  # ggml's number for it
    offset: int = field(default=0, compare=False)  # from the start of the tensors' data


@dataclass(frozen=True)
class GgufFile:
    metadata: dict[str, Any]
    tensors: tuple[GgufTensor, ...]
    header_bytes: int = 0

    @property
    def least_bytes(self) -> int:
        """The size of a file that holds all the tensors."""
        if not self.tensors:
            return self.header_bytes
        alignment = int(self.metadata.get("general.alignment") or DEFAULT_ALIGNMENT)
        ends = (one.offset + tensor_bytes(math.prod(one.shape), one.type) for one in self.tensors)
        return self.header_bytes + -self.header_bytes % alignment + max(ends)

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
        tensors = tuple(self._tensor() for _ in range(num_tensors))
        return GgufFile(metadata, tensors, self._file.tell())

    def _tensor(self) -> GgufTensor:
        name = self._text()
        shape = self._numbers("Q", self._count(MOST_DIMENSIONS, "I"))
        kind, offset = self._number("I"), self._number("Q")
        return GgufTensor(name, shape, kind, offset)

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
