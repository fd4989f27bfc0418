"""Answers, by dry runs, where one model's layers go and what it then takes."""

from collections.abc import Sequence
from dataclasses import replace

from backends.llama.memory.breakdown import Breakdown
from backends.llama.memory.budget import DeviceBudget
from backends.llama.memory.dry_run import DryModel
from backends.llama.memory.fitting import ALL, Fitter, changed, describe
from backends.llama.model.header import GgufHeader
from backends.llama.params import ContextShape
from backends.protocol import worker_pb2 as pb


class Planner:
    def __init__(
        self,
        request: pb.LoadRequest,
        header: GgufHeader,
        free_ram: int,
        free_gpu: int | None,
        draft: pb.MemoryEstimate | None = None,
    ) -> None:
        """`free_gpu` is a further limit on each GPU. `draft` is memory that is spoken for."""
        self._request, self._header = request, header
        self.has_experts = bool(header.size("expert_count") > 1)
        self._models: dict[bytes, DryModel] = {}
        self._num_blocks: int = header.size("block_count")
        asked = request.placement
        self.model = self.dry_model(changed(asked, gpu_layers=_layers(asked)))
        ram_bytes = request.budget.ram_bytes if request.HasField("budget") else free_ram
        budget = DeviceBudget.of(ram_bytes, self.model.gpus(), request.budget.reclaimable_bytes)
        if free_gpu is not None:
            usable = {name: min(size, free_gpu) for name, size in budget.gpu_bytes.items()}
            budget = replace(budget, gpu_bytes=usable)
        self.budget = budget.less(draft) if draft else budget

    def dry_model(self, placement: pb.Placement) -> DryModel:
        key = placement.SerializeToString()
        if key not in self._models:
            self._models[key] = DryModel(self._request, self._header, placement)
        return self._models[key]

    def place(self, *attempts: Sequence[ContextShape]) -> DryModel:
        """Wholly on the GPUs if it fits there with the first contexts, or else fit to the last."""
        if not self.budget.gpu_bytes:
            return self.model
        first, last = self._fitter(attempts[0]), self._fitter(attempts[-1])
        whole = first.whole()
        if first.fits(whole) and not last.fits(last.whole()):
            return self.dry_model(whole)
        return self.dry_model(last.fit())

    def estimate(
        self, model: DryModel, usage: Breakdown, *, mapped: bool, at_load: bool = True
    ) -> pb.MemoryEstimate:
        gpus, total = model.gpus(), usage.total
        names = [gpu.name for gpu in gpus]
        estimate = pb.MemoryEstimate(
            weights_bytes=usage.weights.total(),
            cache_bytes=usage.cache.total(),
            compute_bytes=usage.compute.total(),
            mapped_bytes=usage.mappable_bytes if mapped else 0,
            gpu_bytes=sum(usage.weights[name] + usage.cache[name] for name in names),
            free_gpu_bytes=sum(gpu.free_bytes for gpu in gpus),
            placement=describe(model.placement, self._num_blocks, self.has_experts, names),
        )
        for gpu in gpus:
            if used := total[gpu.name]:
                # A placement from the YAML may use the margin up, which growth never does.
                is_tight = at_load and used > self.budget.gpu_bytes.get(gpu.name, 0)
                free = gpu.free_bytes if is_tight else gpu.usable_bytes()
                estimate.gpus.add(
                    name=gpu.name, unified=gpu.unified, used_bytes=used, free_bytes=free
                )
        return estimate

    def _fitter(self, shapes: Sequence[ContextShape]) -> Fitter:
        return Fitter(
            self._request.placement,
            self._num_blocks,
            self.has_experts,
            self.budget.gpu_bytes,
            lambda placement: self.dry_model(placement).measure(*shapes),
        )


def _layers(placement: pb.Placement) -> int:
    return placement.gpu_layers if placement.HasField("gpu_layers") else ALL
