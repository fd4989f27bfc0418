"""GPTQ's packed tensors. A weight is `scale * (level - zero)`, with its group's scale and zero."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gallery.errors import GalleryError
from gallery.importer.checkpoint import DTYPES, StoredTensor, as_floats
from gallery.importer.gptq.settings import QuantizationConfig

BITS = (2, 3, 4, 8)
SLAB_VALUES = 1 << 20
# What GPTQModel subtracted from each of three words of 3-bit zeros. It is not one from each zero.
_GPTQMODEL_3_BIT_OFFSETS = (0x24924924, 0x92492492, 0x49249249)


@dataclass(frozen=True)
class PackedTensor:
    """The weight of one linear module. Its rows are outputs, and its columns inputs."""

    module: str
    config: QuantizationConfig
    bits: int
    shape: tuple[int, int]
    qweight: StoredTensor
    qzeros: StoredTensor
    scales: StoredTensor
    g_idx: StoredTensor | None

    def read_groups(self) -> NDArray[np.int32]:
        """The group of each column."""
        num_columns, num_groups = self.shape[1], self.scales.shape[0]
        if self.g_idx:
            groups = self.g_idx.read()
            if groups.min() < 0 or groups.max() >= num_groups:
                raise _misfit(self.module, "g_idx names a group that has no scales")
            return groups.astype(np.int32)
        if num_groups > 1 and self.config.desc_act and not self.config.static_groups:
            raise _misfit(self.module, "desc_act has reordered it, and g_idx is missing")
        # `dynamic` can give a module another size than the config's.
        for size in (self.config.group_size or -1, *(1 << n for n in range(31))):
            if size > 0 and math.ceil(num_columns / size) == num_groups:
                return np.arange(num_columns, dtype=np.int32) // size
        raise _misfit(self.module, f"no group size makes {num_groups} groups of {num_columns}")

    def read_scales(self) -> NDArray[np.float32]:
        """By row and group."""
        scales = as_floats(self.scales.read(), self.scales.dtype).T.astype(np.float32)
        if not np.abs(scales).max() * 2**self.bits <= np.finfo(np.float16).max:
            raise GalleryError(
                f"The tensor {self.module}.scales holds NaN, or a number far too large. "
                "Fetch the model again."
            )
        return scales

    def read_zeros(self) -> NDArray[np.int16]:
        """By row and group. The first format, `gptq`, stores each zero less one."""
        words = self.qzeros.read()
        stored = self._by_row(words)
        is_mislabelled = self.config.sym and (stored == 1 << self.bits - 1).all()
        if self.config.layout == "gptq_v2" or is_mislabelled:
            return stored
        zeros: NDArray[np.int16] = (stored + 1) % (1 << self.bits)
        if not self.config.is_by_gptqmodel:
            return zeros
        # It long subtracted from whole words, so that a zero of 0 borrowed from its neighbour.
        # No field says which way a file took. The wrong one moves weights away from 0.
        carried = self._by_row(_plus_one_by_word(words, self.bits))
        disputed = np.flatnonzero((carried != zeros).any(axis=1))[: self._slab_rows]
        if not disputed.size:
            return zeros
        levels = self._levels(self.qweight.read(), disputed).astype(np.int64)
        groups = self.read_groups()
        return min(carried, zeros, key=lambda z: ((levels - z[disputed][:, groups]) ** 2).sum())

    def slabs(self) -> Iterator[tuple[slice, NDArray[np.int16], NDArray[np.float32]]]:
        """A few rows at a time: their place, their `level - zero`, and their groups' scales."""
        qweight, zeros, scales = self.qweight.read(), self.read_zeros(), self.read_scales()
        groups = self.read_groups()
        for start in range(0, self.shape[0], self._slab_rows):
            rows = slice(start, start + self._slab_rows)
            steps = self._levels(qweight, rows) - zeros[rows].take(groups, axis=1)
            yield rows, steps, scales[rows]

    @property
    def _slab_rows(self) -> int:
        return math.ceil(SLAB_VALUES / self.shape[1])

    def _levels(self, qweight: NDArray[Any], rows: slice | NDArray[Any]) -> NDArray[np.uint8]:
        return unpack(qweight[:, rows].T, self.bits)[:, : self.shape[1]]

    def _by_row(self, words: NDArray[Any]) -> NDArray[np.int16]:
        return unpack(words, self.bits)[:, : self.shape[0]].T.astype(np.int16, order="C")


CheckpointTensors = Mapping[str, StoredTensor | PackedTensor]


def join_packed(
    checkpoint: dict[str, StoredTensor], config: QuantizationConfig
) -> CheckpointTensors:
    """The checkpoint with one `weight` in the place of each quantised module's tensors."""
    rest = dict(checkpoint)
    modules = [name.removesuffix(".qweight") for name in checkpoint if name.endswith(".qweight")]
    packed = {f"{module}.weight": _take_module(module, rest, config) for module in modules}
    return {**rest, **packed}


def unpack(words: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """Each row is one stream of fields, the lowest bit first, whatever the size of its words."""
    units: NDArray[Any] = np.ascontiguousarray(words).view(np.uint8)
    if bits == 3:  # three bytes hold eight fields
        units = units.reshape(len(words), -1, 3).astype(np.uint32)
        units = units[..., 0] | units[..., 1] << 8 | units[..., 2] << 16
    shifts = range(0, math.lcm(bits, 8), bits)
    fields = np.empty((*units.shape, len(shifts)), np.uint8)
    for index, shift in enumerate(shifts):
        fields[..., index] = units >> shift & (1 << bits) - 1
    return fields.reshape(len(words), -1)


def _plus_one_by_word(words: NDArray[Any], bits: int) -> NDArray[Any]:
    unsigned = words.view(f"<u{words.itemsize}")
    ones = sum(1 << shift for shift in range(0, 8 * words.itemsize, bits))
    offsets = np.array(_GPTQMODEL_3_BIT_OFFSETS if bits == 3 else [ones], np.uint64)
    raised: NDArray[Any] = unsigned + np.resize(offsets, words.shape[1]).astype(unsigned.dtype)
    return raised


def _take_module(
    module: str, tensors: dict[str, StoredTensor], config: QuantizationConfig
) -> PackedTensor:
    qweight, g_idx = tensors.pop(f"{module}.qweight"), tensors.pop(f"{module}.g_idx", None)
    qzeros, scales = (tensors.pop(f"{module}.{part}", None) for part in ("qzeros", "scales"))
    if not (qzeros and scales):
        raise _misfit(module, "it lacks qzeros or scales")
    parts = (qweight, qzeros, scales)
    if not all(len(part.shape) == 2 and all(part.shape) for part in parts):
        raise _misfit(module, "a part of it is no matrix")
    integers = filter(None, (qweight, qzeros, g_idx))
    if scales.is_integer or not all(part.is_integer for part in integers):
        raise _misfit(module, "a part of it has the wrong number type")

    num_groups, num_rows = scales.shape
    column_bits = qweight.shape[0] * DTYPES[qweight.dtype].itemsize * 8
    group_bits = qzeros.shape[1] * DTYPES[qzeros.dtype].itemsize * 8
    bits = group_bits // num_rows
    if (
        bits not in BITS
        or (qweight.shape[1], qzeros.shape[0]) != (num_rows, num_groups)
        or column_bits % bits
        or group_bits % bits
        or (g_idx and g_idx.shape != (column_bits // bits,))
    ):
        shapes = f"qweight {qweight.shape}, qzeros {qzeros.shape} and scales {scales.shape}"
        raise _misfit(module, f"its {shapes} do not fit each other or g_idx")
    return PackedTensor(module, config, bits, (num_rows, column_bits // bits), *parts, g_idx)


def _misfit(module: str, cause: str) -> GalleryError:
    return GalleryError(
        f"Cannot import {module} as GPTQ: {cause}. Fetch the model again, or use a ready-made "
        "GGUF of it."
    )
