"""The number format in which each tensor is written, and the room that this takes."""

import logging
import math
from collections import Counter

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, LlamaFileType

from gallery.importer.gptq.packing import PackedTensor
from gallery.importer.output_types import AUTO, FLOAT_TYPES, QUANTISED_TYPES, USUAL_TYPE
from gallery.importer.tensors import Tensor

log = logging.getLogger(__name__)

# q8_0, the largest quantised type, spends 34 bytes on 32 values.
MAX_QUANTISED_BYTES_PER_VALUE = 34 / 32


def settle_type(tensors: list[Tensor], output_type: str) -> str:
    """`auto` stays only for GPTQ weights. What becomes of those is logged."""
    packed = [tensor for tensor in tensors if isinstance(tensor.stored, PackedTensor)]
    if not packed:
        return USUAL_TYPE if output_type == AUTO else output_type
    if output_type == AUTO:
        kinds = Counter(tensor.storage for tensor in packed)
        shares = (
            f"{count} {'copied exactly into' if kind.is_copy else 'rounded to'} {kind.dtype}"
            for kind, count in kinds.most_common()
        )
        log.info(f"GPTQ matrices: {', '.join(shares)}.")
    elif output_type in QUANTISED_TYPES and output_type != USUAL_TYPE:
        log.warning(
            f"These weights are quantised already, and {output_type} rounds them a second time. "
            f"The type {AUTO} keeps their quality."
        )
    return output_type


def written_dtype(tensor: Tensor, output_type: str) -> str:
    # llama.cpp computes with norms and biases in f32 only.
    if len(tensor.slot.shape) == 1 or tensor.slot.full_precision:
        return "F32"
    if output_type == AUTO:
        return tensor.storage.dtype
    if output_type in FLOAT_TYPES:
        return output_type.upper()
    # The quantiser gets the publisher's numbers as they are, so that they are rounded once.
    return "F16" if isinstance(tensor.stored, PackedTensor) else tensor.stored.dtype


def written_bytes(tensor: Tensor, output_type: str) -> int:
    kind = GGMLQuantizationType[written_dtype(tensor, output_type)]
    block_values, block_bytes = GGML_QUANT_SIZES[kind]
    return math.prod(tensor.slot.shape) // block_values * block_bytes


def peak_bytes(tensors: list[Tensor], output_type: str) -> int:
    written = sum(written_bytes(tensor, output_type) for tensor in tensors)
    if output_type not in QUANTISED_TYPES:
        return written
    values = sum(math.prod(tensor.slot.shape) for tensor in tensors)
    return written + math.ceil(values * MAX_QUANTISED_BYTES_PER_VALUE)


def file_type(tensors: list[Tensor], output_type: str) -> LlamaFileType:
    if output_type != AUTO:
        return LlamaFileType.ALL_F32 if output_type == "f32" else LlamaFileType.MOSTLY_F16
    kinds = Counter(one.storage.dtype for one in tensors if isinstance(one.stored, PackedTensor))
    return LlamaFileType[f"MOSTLY_{kinds.most_common(1)[0][0]}"]
