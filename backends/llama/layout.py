"""Plans all that a model needs in memory: its contexts, its draft model and its projector."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from pathlib import Path
from typing import Self

from backends.llama.drafting import plan_draft
from backends.llama.kernels.loader import CpuKernels, choose_kernels
from backends.llama.memory.sizing import (
    ContextSizes,
    PoolingSizes,
    choose_pooling_sizes,
    choose_sizes,
)
from backends.llama.model.header import GgufHeader, read_header
from backends.llama.model.purpose import Purpose, choose_purpose
from backends.llama.projector.planning import ProjectorPlan, plan_projector
from backends.machine import available_memory
from backends.protocol import worker_pb2 as pb
from backends.protocol.memory import combined
from backends.skeleton.errors import CannotLoad, WorkerError
from backends.text.batching.speculation import Speculator


@dataclass(frozen=True)
class ContextLayout:
    """The contexts that a model gets: one to generate, one to embed or rerank, or both."""

    header: GgufHeader
    purpose: Purpose
    generation: ContextSizes | None
    pooling: PoolingSizes | None
    draft: ContextSizes | None = None
    kernels: CpuKernels = field(default=CpuKernels(""))
    projector: ProjectorPlan | None = None
    projector_fault: str = ""

    def without_projector(self, fault: WorkerError) -> Self:
        """The model still serves text."""
        return replace(self, projector=None, projector_fault=str(fault))

    @property
    def capabilities(self) -> list[pb.Capability.ValueType]:
        return self.purpose.capabilities + (self.projector.capabilities if self.projector else [])

    @property
    def contexts(self) -> list[ContextSizes]:
        return [sizes for sizes in (self.generation, self.pooling) if sizes]

    @property
    def memory(self) -> pb.MemoryEstimate:
        memory = self.contexts[0].memory  # it counts the other context too
        return combined(memory, self.projector.memory) if self.projector else memory


def plan_layout(request: pb.LoadRequest) -> ContextLayout:
    header = read_header(Path(request.model))
    if header.metadata.get("tokenizer.ggml.model", "none") in ("none", "no_vocab"):
        raise CannotLoad(
            f"{request.model} has no vocabulary: it may be an adapter, a projector or a later "
            "part of a split model. Name the model's own (first) file in parameters.model."
        )
    if not header.weights_bytes:
        raise CannotLoad(f"{request.model} holds a vocabulary but no weights. Download the model.")
    purpose = choose_purpose(request, header)
    kernels = choose_kernels(not request.no_cpu_kernels)
    free_ram = available_memory()
    generation = pooling = draft = projector = None
    projector_fault = ""
    if purpose.pooling:
        pooling = choose_pooling_sizes(request, header, free_ram, pooling=purpose.pooling)
    if purpose.generates:
        beside = pooling.shape if pooling else None
        choose = partial(choose_sizes, request, header, free_ram, beside=beside)
        try:
            projector = plan_projector(request, header) if request.projector.path else None
        except WorkerError as fault:
            projector_fault = str(fault)
        generation = choose(draft=memory_of(projector))
        if request.drafting.model and not (request.drafting.off or generation.is_recurrent):
            with suppress(WorkerError):  # the load makes a warning of it
                draft = plan_draft(request, generation.context_size)
                generation = choose(draft=memory_of(draft, projector))
    return ContextLayout(
        header, purpose, generation, pooling, draft, kernels, projector, projector_fault
    )


def memory_of(*parts: Speculator | ContextSizes | ProjectorPlan | None) -> pb.MemoryEstimate:
    """What a draft model and a projector take beside the model."""
    estimates = (part.memory for part in parts if part and part.memory)
    return reduce(combined, estimates, pb.MemoryEstimate())
