"""Fits a model to its GPUs: experts go to the CPU first, then whole layers.

What the YAML sets stays as it is. `measure` is a dry run, so this is policy alone.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from backends.llama.memory.breakdown import Breakdown
from backends.protocol import worker_pb2 as pb

ALL = -1


class Fitter:
    def __init__(
        self,
        asked: pb.Placement,
        num_blocks: int,
        has_experts: bool,
        gpu_bytes: Mapping[str, int],
        measure: Callable[[pb.Placement], Breakdown],
    ) -> None:
        """`gpu_bytes` has the usable memory of each GPU, in the order of tensor_split."""
        self._asked = asked
        self._num_blocks = num_blocks
        self._has_experts = has_experts
        self._gpu_bytes = gpu_bytes
        self._measure = measure

    def whole(self) -> pb.Placement:
        """With nothing on the CPU that the YAML does not put there. It may not fit."""
        return self._split(self._ladder()[0])

    def fits(self, placement: pb.Placement) -> bool:
        return min(self._spare(placement)) >= 0

    def fit(self) -> pb.Placement:
        """With as little on the CPU as will do."""
        ladder = self._ladder()
        if self.fits(whole := self.whole()) or len(ladder) == 1:
            return whole
        # The last rung uses no GPU, and so always fits.
        rung = bisect_left(ladder, True, 1, len(ladder) - 1, key=self._fits_when_split)
        return self._split(ladder[rung])

    def _fits_when_split(self, placement: pb.Placement) -> bool:
        return self.fits(self._split(placement))

    def _ladder(self) -> list[pb.Placement]:
        """Each placement leaves more to the CPU than the one before."""
        asked = self._asked
        if asked.HasField("gpu_layers"):
            return [asked]
        ladder = [changed(asked, gpu_layers=ALL)]
        if self._has_experts and not asked.HasField("cpu_moe_layers"):
            counts = range(1, self._num_blocks + 1)
            ladder += [changed(ladder[0], cpu_moe_layers=count) for count in counts]
        counts = range(self._num_blocks, -1, -1)
        return ladder + [changed(ladder[-1], gpu_layers=count) for count in counts]

    def _split(self, placement: pb.Placement) -> pb.Placement:
        """With so many layers for each GPU that all of them fit, if there is such a way."""
        is_given = any(placement.tensor_split[: len(self._gpu_bytes)])
        if is_given or len(self._gpu_bytes) == 1 or not placement.gpu_layers:
            return placement
        counts = _divide(self._layer_costs(placement), list(self._gpu_bytes.values()))
        tried: dict[tuple[int, ...], int] = {}
        while tuple(counts) not in tried:
            spare = self._spare(changed(placement, tensor_split=counts))
            tried[tuple(counts)] = min(spare)
            fullest, emptiest = spare.index(min(spare)), spare.index(max(spare))
            if min(spare) >= 0 or sum(spare) < 0 or not counts[fullest]:
                break
            counts[fullest] -= 1
            counts[emptiest] += 1
        return changed(placement, tensor_split=max(tried, key=tried.__getitem__))

    def _layer_costs(self, placement: pb.Placement) -> list[float]:
        """Roughly, for each layer that is on a GPU. A dry run has the last word."""
        layers = layers_on_gpus(placement, self._num_blocks)
        num_lean = cpu_moe_blocks(placement, self._num_blocks)
        if not (self._has_experts and num_lean):
            return [1.0] * len(layers)
        lean, full = (
            self._bytes_on_gpus(changed(placement, gpu_layers=ALL, cpu_moe_layers=count))
            for count in (ALL, 0)
        )
        return [full if num_lean <= layer < self._num_blocks else lean for layer in layers]

    def _bytes_on_gpus(self, placement: pb.Placement) -> int:
        usage = self._measure(placement)
        return sum(usage.weights[name] + usage.cache[name] for name in self._gpu_bytes)

    def _spare(self, placement: pb.Placement) -> list[int]:
        total = self._measure(placement).total
        return [usable - total[name] for name, usable in self._gpu_bytes.items()]


def changed(placement: pb.Placement, **fields: Any) -> pb.Placement:
    kept = {field.name: value for field, value in placement.ListFields()}
    return pb.Placement(**kept | fields)


def layers_on_gpus(placement: pb.Placement, num_blocks: int) -> range:
    """llama.cpp counts the output as the last layer, and offloads from the end."""
    num_layers, count = num_blocks + 1, placement.gpu_layers
    return range(max(0, num_layers - count) if count >= 0 else 0, num_layers)


def cpu_moe_blocks(placement: pb.Placement, num_blocks: int) -> int:
    count = placement.cpu_moe_layers
    return num_blocks if count < 0 else min(count, num_blocks)


def is_offloaded(placement: pb.Placement, num_blocks: int) -> bool:
    """Whether the CPU is left no share of the computing."""
    on_cpu = placement.cpu_moe_layers or placement.tensor_overrides
    return not (on_cpu or layers_on_gpus(placement, num_blocks).start)


def describe(
    placement: pb.Placement, num_blocks: int, has_experts: bool, gpus: Sequence[str]
) -> str:
    """For the log, `ps`, `doctor` and `explain`."""
    num_layers, offloaded = num_blocks + 1, layers_on_gpus(placement, num_blocks)
    if not (gpus and offloaded):
        return f"all {num_layers} layers on the CPU"
    shares = placement.tensor_split[: len(gpus)]
    counts = _layers_by_gpu(len(offloaded), shares if any(shares) else [1])
    places = [*zip(counts, gpus, strict=False), (offloaded.start, "the CPU")]
    parts = [f"{count} on {name}" for count, name in places if count]
    if len(parts) == 1:
        parts = [f"all {parts[0].replace(' ', ' layers ', 1)}"]
    else:
        parts[0] = parts[0].replace(" ", f" of {num_layers} layers ", 1)
    if has_experts and (count := cpu_moe_blocks(placement, num_blocks) - offloaded.start) > 0:
        parts.append(f"the experts of {count} on the CPU")
    parts += [f"{rule.pattern} on {rule.device}" for rule in placement.tensor_overrides]
    return ", ".join(parts)


def _divide(costs: Sequence[float], gpu_bytes: Sequence[int]) -> list[int]:
    """How many layers each GPU gets, so that all are about equally full."""
    middles = [end - cost / 2 for end, cost in zip(accumulate(costs), costs, strict=True)]
    shares = gpu_bytes if any(gpu_bytes) else [1] * len(gpu_bytes)
    ends = [bisect_right(middles, sum(costs) * end / sum(shares)) for end in accumulate(shares)]
    return [end - start for start, end in zip([0, *ends], ends, strict=False)]


def _layers_by_gpu(num_layers: int, shares: Sequence[float]) -> list[int]:
    """As llama.cpp deals them out, rounding included."""
    ends = np.cumsum(shares, dtype=np.float32)
    positions = np.arange(num_layers, dtype=np.float32) / np.float32(num_layers)
    owners = np.searchsorted(ends / ends[-1], positions, side="right")
    counts: list[int] = np.bincount(owners, minlength=len(shares)).tolist()
    return counts
