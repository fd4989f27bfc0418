"""RoPE settings, under either of the keys that transformers has used."""

import math
from typing import Any

import numpy as np
from gguf import GGUFWriter, RopeScalingType
from numpy.typing import NDArray
from pydantic import BaseModel, PositiveFloat, PositiveInt

from gallery.documents import validate
from gallery.importer.config import Config, unsupported


class Rope(BaseModel):
    rope_type: str
    rope_theta: PositiveFloat
    original_max_position_embeddings: PositiveInt
    factor: PositiveFloat
    partial_rotary_factor: float = 1.0
    # llama3
    low_freq_factor: PositiveFloat = 1.0
    high_freq_factor: PositiveFloat = 4.0
    # yarn
    attention_factor: PositiveFloat | None = None
    mscale: float | None = None
    mscale_all_dim: float | None = None
    beta_fast: float = 32.0
    beta_slow: float = 1.0
    truncate: bool = True

    def context_length(self, config: Config) -> int:
        if self.rope_type != "yarn":
            return config.max_position_embeddings
        # Qwen's instructions for switching YaRN on leave max_position_embeddings as it was.
        stretched = round(self.factor * self.original_max_position_embeddings)
        return max(config.max_position_embeddings, stretched)

    def describe(self, writer: GGUFWriter) -> None:
        writer.add_rope_freq_base(self.rope_theta)
        if self.rope_type in ("linear", "yarn"):
            writer.add_rope_scaling_type(RopeScalingType(self.rope_type))
            writer.add_rope_scaling_factor(self.factor)
        if self.rope_type == "yarn":
            writer.add_rope_scaling_orig_ctx_len(self.original_max_position_embeddings)
            # llama.cpp multiplies this by the paper's factor, so it holds only the difference.
            writer.add_rope_scaling_attn_factors(self._attention_scale() / self._yarn_scale(1))

    def frequency_divisors(self, head_size: int) -> NDArray[np.float32] | None:
        """Llama 3 slows long waves by `factor`, spares short ones and blends those between."""
        if self.rope_type != "llama3":
            return None
        wavelengths = 2 * np.pi * self.rope_theta ** (np.arange(0, head_size, 2) / head_size)
        turns = self.original_max_position_embeddings / wavelengths
        spared = np.interp(turns, [self.low_freq_factor, self.high_freq_factor], [0.0, 1.0])
        return np.asarray(1 / (spared + (1 - spared) / self.factor), np.float32)

    def _attention_scale(self) -> float:
        if self.attention_factor:
            return self.attention_factor
        if self.mscale and self.mscale_all_dim:
            return self._yarn_scale(self.mscale) / self._yarn_scale(self.mscale_all_dim)
        return self._yarn_scale(1)

    def _yarn_scale(self, weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(self.factor, 1))


def read_rope(config: Config) -> Rope:
    written = config.rope_scaling or config.rope_parameters or {}
    if any(isinstance(value, dict) for value in written.values()):
        raise unsupported(f"rope settings that differ by layer ({', '.join(written)})")
    given = {key: value for key, value in written.items() if value is not None}
    kind = given.get("rope_type", given.get("type", "default"))
    if kind not in ("default", "linear", "yarn", "llama3"):
        raise unsupported(f"the rope type {kind}")
    if kind == "llama3" and config.architecture != "llama":
        raise unsupported(f"the rope type llama3 in {config.architectures[0]}")

    defaults: dict[str, Any] = {
        "rope_type": kind,
        "rope_theta": config.rope_theta,
        "original_max_position_embeddings": config.max_position_embeddings,
        "partial_rotary_factor": config.partial_rotary_factor or 1.0,
    }
    if kind == "default":
        defaults["factor"] = 1.0
    rope = validate(Rope, defaults | given, "The rope section of config.json")
    if rope.partial_rotary_factor != 1:
        raise unsupported(f"a partial_rotary_factor of {rope.partial_rotary_factor}")
    if kind == "yarn" and (rope.beta_fast, rope.beta_slow, rope.truncate) != (32, 1, True):
        raise unsupported("the rope type yarn with its own beta_fast, beta_slow or truncate")
    return rope
