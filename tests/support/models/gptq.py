"""Packs checkpoints as AutoGPTQ does, but by rounding to the nearest level: no calibration."""

import json
from dataclasses import dataclass

import numpy as np

from tests.gallery.tiny_checkpoint import (
    random_weights,
    update_json,
    write_checkpoint,
    write_weights,
)


@dataclass(frozen=True)
class Packing:
    bits: int = 4
    group_size: int = 32
    sym: bool = True
    desc_act: bool = False
    checkpoint_format: str = "gptq"
    least_zero: int = 0

    def pack(self, weight, seed=0):
        """The module's tensors by their endings, and the weight that they stand for."""
        num_columns, top = weight.shape[1], 2**self.bits - 1
        groups = np.arange(num_columns) // (self.group_size if self.group_size > 0 else num_columns)
        if self.desc_act:
            groups = np.random.default_rng(seed).permutation(groups)
        by_group = np.ascontiguousarray(weight.T)[np.argsort(groups)]
        parts = np.split(by_group, np.cumsum(np.bincount(groups))[:-1])
        low = np.stack([part.min(axis=0, initial=0) for part in parts])
        high = np.stack([part.max(axis=0, initial=0) for part in parts])
        if self.sym:
            high = np.maximum(high, -low)
            low = -high
        scales = np.maximum((high - low) / top, 1e-5).astype(np.float16)
        zeros = np.full(low.shape, (top + 1) // 2) if self.sym else np.round(-low / scales)
        zeros = zeros.clip(self.least_zero, top).astype(np.uint8)
        scale, zero = scales.astype(np.float32)[groups], zeros[groups]
        levels = (np.round(weight.T / scale) + zero).clip(0, top)
        stored_zeros = (zeros - np.uint8(self.checkpoint_format == "gptq")) & top
        tensors = {
            "qweight": words_of(levels.T, self.bits).T,
            "qzeros": words_of(stored_zeros, self.bits),
            "scales": scales,
            "g_idx": groups.astype(np.int32),
        }
        return tensors, (scale * (levels - zero)).T

    def pack_all(self, weights, others=None):
        """The checkpoint's tensors, and its weights as floats. `others` has packings by name."""
        tensors, floats = {}, {}
        for seed, (name, weight) in enumerate(weights.items()):
            usual = self if name.endswith("_proj.weight") and "vision" not in name else None
            if packing := (others or {}).get(name, usual):
                parts, floats[name] = packing.pack(weight, seed)
                module = name.removesuffix("weight")
                tensors |= {module + ending: part for ending, part in parts.items()}
            else:
                tensors[name] = floats[name] = weight.astype(np.float16)
        return tensors, floats

    def save(self, folder, tensors, base_name="model", nested=False, **settings):
        """Into the folder of a checkpoint, whose weights these replace."""
        for earlier in folder.glob("*.safetensors"):
            earlier.unlink()
        write_weights(folder / f"{base_name}.safetensors", tensors)
        settings = vars(self) | settings
        if nested:
            update_json(
                folder / "config.json", quantization_config={"quant_method": "gptq"} | settings
            )
        else:
            (folder / "quantize_config.json").write_text(json.dumps(settings))
        return folder


def tiny_gptq(folder, **settings):
    tensors, _ = Packing().pack_all(random_weights())
    return Packing().save(write_checkpoint(folder), tensors, **settings)


def words_of(fields, bits):
    """Each row as 32-bit words, filled from the lowest bit. A field may run on into the next."""
    columns = fields.T.astype(np.uint32, order="C")
    words = np.zeros((len(columns) * bits // 32, len(fields)), "<u4")
    for index, column in enumerate(columns):
        word, shift = divmod(index * bits, 32)
        words[word] |= column << shift
        if shift + bits > 32:
            words[word + 1] |= column >> 32 - shift
    return words.T.copy().view("<i4")
