"""llama.cpp's dry run: a load that allocates nothing, and says what a real one would take."""

import weakref
from collections import Counter
from dataclasses import replace

import llama_cpp as llama

from backends.llama import native
from backends.llama.devices import CPU, Gpu
from backends.llama.memory.breakdown import Breakdown, read_breakdown
from backends.llama.memory.fitting import layers_on_gpus
from backends.llama.model.header import GgufHeader
from backends.llama.model.weights import load_shapes
from backends.llama.params import (
    ContextShape,
    make_params,
    new_context,
    num_spare_slots,
    with_cells,
)
from backends.protocol import worker_pb2 as pb

# Even a dry run keeps books for each cell, so a larger cache is worked out from two smaller ones.
MOST_CELLS = 2**18
LOGIT_BYTES = 4
# llama.cpp tries flash attention on one token for each slot. A batch of 32 moves a CPU layer's
# work to the GPU, which it takes for a lack of support, and turns flash attention off.
MOST_SLOTS_WHEN_SPLIT = 31


class DryModel:
    """A model with one placement, and no weights."""

    def __init__(
        self, request: pb.LoadRequest, header: GgufHeader, placement: pb.Placement
    ) -> None:
        self.placement = placement
        self._request, self._header = request, header
        with native.quietly():
            self._model = model = load_shapes(header, placement)
        weakref.finalize(self, llama.llama_model_free, model)
        # A recurrent state sums up all tokens so far: it cannot be cut back, and is large.
        self.is_recurrent: bool = llama.llama_model_is_recurrent(model) or (
            llama.llama_model_is_hybrid(model)
        )
        self.window: int = llama.llama_model_n_swa(model)
        on_gpus = layers_on_gpus(placement, header.size("block_count"))
        self._is_split = bool(native.model_device_count(model) and on_gpus and on_gpus.start)
        self._measured: dict[ContextShape, Breakdown] = {}

    def gpus(self) -> list[Gpu]:
        """In the order of tensor_split, with the memory that they have now."""
        indices = range(native.model_device_count(self._model))
        return [Gpu.measure(native.model_device(self._model, index)) for index in indices]

    def limit_slots(self, num_slots: int) -> int:
        most = MOST_SLOTS_WHEN_SPLIT - num_spare_slots(self._request)
        return min(num_slots, most) if self._is_split else num_slots

    def measure(self, first: ContextShape, *others: ContextShape) -> Breakdown:
        """The weights, with a context of each shape."""
        total = self._measure(first)
        for shape in others:
            total = total.with_context(self._measure(shape))
        return total

    def _measure(self, shape: ContextShape) -> Breakdown:
        shape = replace(shape, num_slots=self.limit_slots(shape.num_slots))
        if shape not in self._measured:
            is_huge = shape.num_cells > MOST_CELLS
            self._measured[shape] = self._extrapolate(shape) if is_huge else self._run(shape)
        return self._measured[shape]

    def _run(self, shape: ContextShape) -> Breakdown:
        with native.quietly():
            context = new_context(self._model, make_params(self._request, shape))
            breakdown = read_breakdown(context)
            llama.llama_free(context)
        if not shape.pooling:  # llama.cpp leaves the logits out of its account
            breakdown.compute[CPU] += shape.num_slots * self._header.vocab_size * LOGIT_BYTES
        return breakdown

    def _extrapolate(self, shape: ContextShape) -> Breakdown:
        half, whole = (self._measure(with_cells(shape, MOST_CELLS // part)) for part in (2, 1))
        steps = (shape.num_cells - MOST_CELLS) / (MOST_CELLS // 2)

        def onward(small: Counter[str], large: Counter[str]) -> Counter[str]:
            return large + Counter({name: int(n * steps) for name, n in (large - small).items()})

        cache, compute = onward(half.cache, whole.cache), onward(half.compute, whole.compute)
        return Breakdown(whole.weights, cache, compute, whole.mappable_bytes)
