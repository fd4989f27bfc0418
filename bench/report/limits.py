"""How near a figure comes to what the machine's memory or its integer units allow."""

from dataclasses import dataclass
from math import prod
from pathlib import Path

import gguf

from bench.harness.machine import Machine


@dataclass(frozen=True)
class Demand:
    """The least work for one unit of a figure, such as a token or a request, with no drafts."""

    steps: float  # each reads all weights
    tokens: float  # each is multiplied by the layers' weights
    cached_tokens: int = 0  # that each step attends to


@dataclass(frozen=True)
class ModelSize:
    file_bytes: int
    layer_weights: int = 0
    cache_bytes_per_token: int = 0


def read_size(model: Path) -> ModelSize:
    layers = [t for t in gguf.GGUFReader(model).tensors if t.name.startswith("blk.")]
    cached = [t for t in layers if t.name.endswith(("attn_k.weight", "attn_v.weight"))]
    weights = sum(prod(map(int, tensor.shape)) for tensor in layers)
    return ModelSize(model.stat().st_size, weights, sum(2 * int(t.shape[1]) for t in cached))


def share_of_limit(rate: float, demand: Demand, size: ModelSize, machine: Machine) -> str:
    """Of the limit that is nearer. Drafts can take it past 100% of the bandwidth."""
    step_bytes = size.file_bytes + demand.cached_tokens * size.cache_bytes_per_token
    bandwidth = rate * demand.steps * step_bytes / machine.read_bytes_per_second
    peak = machine.multiply_adds_per_second
    integer = rate * demand.tokens * size.layer_weights / peak if peak else 0
    return f"{bandwidth:.0%} of bandwidth" if bandwidth >= integer else f"{integer:.0%} of peak"
