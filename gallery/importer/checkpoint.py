"""Reading safetensors files, one tensor at a time.

The safetensors package cannot hand bfloat16 to NumPy, and most checkpoints are bfloat16.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, NonNegativeInt, RootModel

from gallery.documents import parse_json, validate
from gallery.errors import GalleryError
from gallery.importer.config import unsupported
from gallery.importer.weight_files import weight_files

# NumPy has no bfloat16, so its bits travel as integers.
DTYPES: dict[str, np.dtype[Any]] = {
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "BF16": np.dtype("<u2"),
    **{f"I{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
}
MAX_HEADER_BYTES = 100_000_000  # the format's own limit


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    @property
    def is_integer(self) -> bool:
        return DTYPES[self.dtype].kind == "i"

    def read(self) -> NDArray[Any]:
        values = np.fromfile(
            self.path, DTYPES[self.dtype], math.prod(self.shape), offset=self.offset
        )
        return values.reshape(self.shape)


class _HeaderEntry(BaseModel):
    dtype: str
    shape: tuple[NonNegativeInt, ...]
    data_offsets: tuple[NonNegativeInt, NonNegativeInt]


def list_tensors(folder: Path, base_name: str = "") -> dict[str, StoredTensor]:
    """Every tensor of the checkpoint by name. Reads headers only."""
    tensors: dict[str, StoredTensor] = {}
    for path in weight_files(folder, base_name):
        tensors |= _read_header(path)
    return tensors


def as_floats(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    return (values.astype(np.uint32) << 16).view(np.float32) if dtype == "BF16" else values


def _read_header(path: Path) -> dict[str, StoredTensor]:
    file_bytes = path.stat().st_size
    with path.open("rb") as file:
        header_bytes = int.from_bytes(file.read(8), "little")
        if header_bytes > min(MAX_HEADER_BYTES, file_bytes - 8):
            raise _damaged(path)
        header = parse_json(RootModel[dict[str, Any]], file.read(header_bytes), path).root
    header.pop("__metadata__", None)

    data_start = 8 + header_bytes
    tensors = {}
    for name, fields in header.items():
        if name.endswith("embeddings.position_ids"):  # old BERTs store 0, 1, 2... as integers
            continue
        entry = validate(_HeaderEntry, fields, path)
        if entry.dtype not in DTYPES:
            raise unsupported(f"the tensor {name} of type {entry.dtype}")
        start, end = entry.data_offsets
        expected_bytes = math.prod(entry.shape) * DTYPES[entry.dtype].itemsize
        if end - start != expected_bytes or data_start + end > file_bytes:
            raise _damaged(path)
        tensors[name] = StoredTensor(path, data_start + start, entry.dtype, entry.shape)
    return tensors


def _damaged(path: Path) -> GalleryError:
    return GalleryError(
        f"{path} is cut short, or is not a safetensors file (a Git LFS pointer, perhaps). "
        "Fetch it again."
    )
