"""GPTQ weights in llama.cpp's number formats.

A block of Q4_0, Q5_0 or Q8_0 is one scale times 32 small integers. So is a stretch of 32 columns
of one group, which can thus be copied, with no rounding.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quantize
from numpy.typing import NDArray

from gallery.importer.checkpoint import DTYPES
from gallery.importer.gptq.packing import PackedTensor

BLOCK = 32
_BLOCK_BITS = {"Q4_0": 4, "Q5_0": 5, "Q8_0": 8}


@dataclass(frozen=True)
class Storage:
    dtype: str
    is_copy: bool = False  # the checkpoint's own integers and scales


def best_storage(tensor: PackedTensor) -> Storage:
    """The smallest format that holds the weights as they are, or else one far finer than they."""
    if tensor.shape[1] % BLOCK:
        return Storage("F16")
    by_block = tensor.read_groups().reshape(-1, BLOCK)
    if (by_block == by_block[:, :1]).all():
        zeros = tensor.read_zeros()
        lowest, highest = -int(zeros.max()), (1 << tensor.bits) - 1 - int(zeros.min())
        for dtype, bits in _BLOCK_BITS.items():
            if -(1 << bits - 1) <= lowest and highest < 1 << bits - 1:
                return Storage(dtype, is_copy=True)
    return Storage("Q8_0")


def common_storage(storages: set[Storage]) -> Storage:
    """For matrices that must share a format. A wider one holds all that a narrower one does."""
    widest = max((one.dtype for one in storages), key=[*_BLOCK_BITS, "F16"].index)
    return Storage(widest, all(one.is_copy for one in storages))


def encode(tensor: PackedTensor, storage: Storage) -> NDArray[Any]:
    """Its rows, as floats or as the bytes of their blocks."""
    num_rows, num_columns = tensor.shape
    kind = GGMLQuantizationType[storage.dtype]
    if storage.dtype in DTYPES:
        result = np.empty(tensor.shape, DTYPES[storage.dtype])
    else:
        result = np.empty((num_rows, num_columns // BLOCK * GGML_QUANT_SIZES[kind][1]), np.uint8)
    groups = tensor.read_groups()
    for rows, steps, scales in tensor.slabs():
        if storage.is_copy:
            block_scales = scales.take(groups[::BLOCK], axis=1)
            result[rows] = _blocks(steps, block_scales, _BLOCK_BITS[storage.dtype])
        else:
            result[rows] = quantize(scales.take(groups, axis=1) * steps, kind)
    return result


def _blocks(steps: NDArray[np.int16], scales: NDArray[np.float32], bits: int) -> NDArray[np.uint8]:
    """The layouts are those of ggml-common.h."""
    steps = steps.reshape(*scales.shape, BLOCK)
    parts: list[NDArray[Any]] = [scales.astype("<f2")[..., np.newaxis].view(np.uint8)]
    if bits == 8:
        parts.append(steps.astype(np.uint8))
    else:
        levels = (steps + (1 << bits - 1)).astype(np.uint8)
        if bits == 5:
            parts.append(np.packbits(levels >> 4, axis=-1, bitorder="little"))
        parts.append(levels[..., : BLOCK // 2] & 15 | levels[..., BLOCK // 2 :] << 4)
    return np.concatenate(parts, axis=-1).reshape(len(steps), -1)
