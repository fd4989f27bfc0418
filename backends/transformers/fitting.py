"""Fits a model to the machine: its device, its context, and the memory to set aside for it."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Protocol

import torch

from backends.protocol import worker_pb2 as pb
from backends.text.model import LARGEST_DEFAULT_CONTEXT
from backends.torch_device import TorchPlacement, choose_place, format_bytes

# A default context is not cut below this. A GPU that cannot hold so much is too small.
SHORTEST_CUT = 4096
CUT_STEP = 256


class Estimator(Protocol):
    def __call__(self, tokens: int, number_bytes: int, /, *, on_gpu: bool) -> pb.MemoryEstimate: ...


@dataclass(frozen=True)
class Fit:
    place: TorchPlacement
    context_size: int
    context_reason: str
    memory: pb.MemoryEstimate


def fit_model(
    request: pb.LoadRequest,
    estimate: Estimator,
    saved: torch.dtype | None,
    context_size: int,
    reason: str,
    place: TorchPlacement | None = None,
) -> Fit:
    """`reason` says why `context_size` is the default. One that was asked for is never cut."""

    def size(tokens: int, number_bytes: int) -> int:
        memory = estimate(tokens, number_bytes, on_gpu=False)
        return memory.weights_bytes + memory.cache_bytes

    shortest = context_size if request.context_size else min(context_size, SHORTEST_CUT)
    place = place or choose_place(request, lambda each: size(shortest, each), saved)
    number_bytes = place.dtype.itemsize
    if context_size > shortest and size(context_size, number_bytes) > place.usable_bytes:
        cuts = range(shortest, context_size, CUT_STEP)
        fitting = bisect_right(cuts, place.usable_bytes, key=lambda cut: size(cut, number_bytes))
        where = f"on {place.gpu.name}" if place.gpu else "of memory"
        reason = (
            f"cut from the trained {context_size:,} tokens "
            f"to fit in {format_bytes(place.usable_bytes)} {where}"
        )
        context_size = cuts[max(0, fitting - 1)]
    # Memory is taken as a request grows, so a long default need not keep other models out.
    counted = context_size if request.context_size else min(context_size, LARGEST_DEFAULT_CONTEXT)
    memory = place.locate(estimate(counted, number_bytes, on_gpu=bool(place.gpu)))
    return Fit(place, context_size, "" if request.context_size else reason, memory)
