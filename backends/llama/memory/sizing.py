"""Chooses the sizes of a model's context and KV cache."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial

from backends.llama.devices import CPU
from backends.llama.kernels.loader import find_kernels
from backends.llama.memory.breakdown import Breakdown
from backends.llama.memory.budget import CACHE_SHARE, estimate_cells, verify_cells
from backends.llama.memory.dry_run import DryModel
from backends.llama.memory.fitting import changed
from backends.llama.memory.huge_pages import worth_copying
from backends.llama.memory.planner import Planner
from backends.llama.model.header import GgufHeader
from backends.llama.model.purpose import MEAN
from backends.llama.params import CACHE_TYPES as CACHE_TYPES
from backends.llama.params import ContextShape, with_cells
from backends.llama.params import cache_type as cache_type
from backends.protocol import worker_pb2 as pb
from backends.protocol.load_warnings import OptionWarning
from backends.skeleton.errors import CannotLoad
from backends.text.batching.speculation import MOST_DRAFT_TOKENS
from backends.text.model import choose_context_size

DEFAULT_BATCH_TOKENS = 512
DEFAULT_PARALLEL = 16
MAX_PARALLEL = 128
# Slots beyond the running requests keep finished conversations for their next turn.
SPARE_SLOTS = 48
# llama.cpp writes to the whole cache at load, so it starts at this size and grows on demand.
FIRST_CACHE_TOKENS = 4096
AMPLE_CACHE_TOKENS = 16384
# A default context is cut this far to keep a model wholly on its GPUs. A dense model loses much
# more speed than an expert model when part of it is on the CPU.
WHOLE_CONTEXT, WHOLE_DENSE_CONTEXT = 16384, 8192
# A model that is split with the CPU anyway leaves room for what a coding agent needs.
SPLIT_CONTEXT = 32768
SHORTEST_DEFAULT_CONTEXT = 2048
# The longest default for a context that cannot grow.
FIXED_CONTEXT = 8192
MOST_CHECKPOINT_BYTES = 8 * 2**30
# Attention is computed between all the texts of a batch and then masked, so a CPU is fastest
# with few of them.
PACKED_TOKENS_ON_CPU, PACKED_TOKENS_ON_GPU = 128, 2048
MOST_PACKED_TEXTS = 64


@dataclass(frozen=True)
class ContextSizes:
    context_size: int
    batch_tokens: int
    parallel: int
    memory: pb.MemoryEstimate
    warnings: list[str]
    _: KW_ONLY
    placement: pb.Placement = field(default_factory=pb.Placement)  # with nothing left open
    context_reason: str = ""
    window: int = 0  # as in ContextShape
    is_recurrent: bool = False
    num_slots: int = 1  # at first
    checkpoint_bytes: int = 0  # at most
    measure: Callable[[ContextShape], pb.MemoryEstimate] | None = None  # for a cache that grows

    @property
    def shape(self) -> ContextShape:
        num_cells = self.memory.allocated_tokens or self.memory.cache_tokens
        num_outputs = self.parallel + MOST_DRAFT_TOKENS
        return ContextShape(num_cells, self.num_slots, self.batch_tokens, num_outputs, self.window)


@dataclass(frozen=True)
class PoolingSizes(ContextSizes):
    packed_tokens: int  # texts share a batch up to this; a longer one may take `batch_tokens`
    pooling: int = field(default=MEAN, kw_only=True)

    @property
    def shape(self) -> ContextShape:
        cells, batch = self.memory.cache_tokens, self.batch_tokens
        return ContextShape(cells, self.num_slots, batch, batch, pooling=self.pooling)


def ample_cache_tokens(longest_request: int) -> int:
    """Enough to keep a long conversation while another is answered."""
    return max(2 * longest_request, AMPLE_CACHE_TOKENS)


def choose_sizes(
    request: pb.LoadRequest,
    header: GgufHeader,
    free_ram: int,
    free_gpu: int | None = None,
    *,
    beside: ContextShape | None = None,
    swa_full: bool = False,
    draft: pb.MemoryEstimate | None = None,
) -> ContextSizes:
    """For generating. `beside` is a further context on the same weights, `draft` a second model."""
    planner, batching = Planner(request, header, free_ram, free_gpu, draft), request.batching
    longest, reason, warnings = _longest_context(request, header, batching.cache_tokens)
    parallel = min(batching.parallel or DEFAULT_PARALLEL, MAX_PARALLEL)
    if 0 < batching.cache_tokens < longest:
        message = (
            f"cache_tokens was raised from {batching.cache_tokens} to the context size of "
            f"{longest}, since one request must fit. Lower context_size for a smaller cache."
        )
        warnings.append(OptionWarning("cache_tokens", message))
    # What the YAML asks for is allocated at once, so that it is never short later.
    is_open = not (request.context_size or batching.cache_tokens)
    least = (
        min(longest, SHORTEST_DEFAULT_CONTEXT) if is_open else max(longest, batching.cache_tokens)
    )
    most = max(least, batching.cache_tokens or min(parallel * longest, ample_cache_tokens(longest)))
    window = 0 if swa_full or planner.model.window >= longest else planner.model.window
    # A slot that has a state or a window of its own is costly, so further ones come on demand.
    num_slots = 1 if window or planner.model.is_recurrent else parallel + SPARE_SLOTS
    batch_tokens = batching.batch_tokens or DEFAULT_BATCH_TOKENS
    shape = ContextShape(most, num_slots, batch_tokens, parallel + MOST_DRAFT_TOKENS, window)
    others = [beside] if beside else []

    def shapes(num_cells: int) -> list[ContextShape]:
        return [with_cells(shape, num_cells), *others]

    def usage(num_cells: int) -> Breakdown:
        return model.measure(*shapes(num_cells))

    whole = WHOLE_CONTEXT if planner.has_experts else WHOLE_DENSE_CONTEXT
    floors = [min(longest, floor) if is_open else least for floor in (whole, SPLIT_CONTEXT)]
    model = planner.place(*map(shapes, floors))
    parallel = model.limit_slots(parallel)
    shape = replace(shape, num_slots=model.limit_slots(shape.num_slots))
    if batching.parallel > parallel:
        message = f"parallel was lowered to its limit of {parallel}."
        warnings.append(OptionWarning("parallel", message))
    budget = planner.budget.for_cache(usage(least))
    cache_tokens = estimate_cells(budget, usage, least, most)
    context_size = verify_cells(budget, usage, least, min(longest, cache_tokens))
    if context_size < longest:
        device, cache_tokens = budget.tightest(usage(longest)), context_size
        place = "main memory" if device == CPU else f"the memory of {device}"
        reason = f"cut from the trained {longest:,} tokens to fit in {place}"

    first = max(least, FIRST_CACHE_TOKENS, batch_tokens, _long_rope_cells(header))
    shape = with_cells(shape, verify_cells(budget, usage, least, min(first, cache_tokens)))
    loaded = model.measure(shape, *others)
    placement = _with_mmap(request, header, planner, model, loaded, free_ram)
    measure = partial(_estimate, planner, model, placement, cache_tokens, others)
    spare_ram = max(0, planner.budget.spare(loaded)[CPU])
    checkpoint_bytes = min(int(spare_ram * (1 - CACHE_SHARE)), MOST_CHECKPOINT_BYTES)
    if batching.HasField("checkpoint_bytes"):
        checkpoint_bytes = batching.checkpoint_bytes
    sizes = ContextSizes(
        context_size,
        shape.batch_tokens,
        parallel,
        measure(shape, at_load=True),
        warnings,
        placement=placement,
        context_reason=reason,
        window=window,
        num_slots=shape.num_slots,
        checkpoint_bytes=checkpoint_bytes,
        measure=measure,
        is_recurrent=model.is_recurrent,
    )
    return sizes if request.memory_only else check_fits(sizes, free_ram)


def choose_pooling_sizes(
    request: pb.LoadRequest,
    header: GgufHeader,
    free_ram: int,
    free_gpu: int | None = None,
    *,
    pooling: int = MEAN,
) -> PoolingSizes:
    """For embedding and reranking, which keep nothing from one batch to the next."""
    planner = Planner(request, header, free_ram, free_gpu)
    context_size, reason, warnings = _longest_context(request, header)
    if not request.context_size and context_size > FIXED_CONTEXT:
        context_size, reason = FIXED_CONTEXT, "the longest default for embedding and reranking"
    asked = request.batching.batch_tokens
    on_gpu = any(planner.budget.gpu_bytes.values())
    packed_tokens = asked or (PACKED_TOKENS_ON_GPU if on_gpu else PACKED_TOKENS_ON_CPU)
    packed_tokens = min(packed_tokens, max(context_size, PACKED_TOKENS_ON_GPU))
    cache_tokens = max(context_size, packed_tokens)
    # A causal model can read a text in chunks. Any other must see it whole.
    chunk_tokens = min(max(packed_tokens, asked or DEFAULT_BATCH_TOKENS), cache_tokens)
    batch_tokens = chunk_tokens if header.is_causal else cache_tokens
    parallel = min(MOST_PACKED_TEXTS, packed_tokens)
    num_slots = 1 if planner.model.is_recurrent else parallel  # each would need a large state

    shape = ContextShape(cache_tokens, num_slots, batch_tokens, batch_tokens, pooling=pooling)
    model = planner.place([shape])
    parallel, num_slots = model.limit_slots(parallel), model.limit_slots(num_slots)
    placement = _with_mmap(request, header, planner, model, model.measure(shape), free_ram)
    sizes = PoolingSizes(
        context_size,
        batch_tokens,
        parallel,
        _estimate(planner, model, placement, cache_tokens, [], shape, at_load=True),
        warnings,
        packed_tokens,
        placement=placement,
        context_reason=reason,
        num_slots=num_slots,
        pooling=pooling,
    )
    if not request.memory_only:
        check_fits(sizes, free_ram)
    return sizes


def check_fits(sizes: ContextSizes, free_ram: int) -> ContextSizes:
    """Mapped weights are paged in and out. All else that does not fit gets the process killed."""
    memory = sizes.memory
    # Each device has about the same share of the weights as of the cache.
    whole = memory.weights_bytes + memory.cache_bytes
    in_ram = 1 if all(gpu.unified for gpu in memory.gpus) else 1 - memory.gpu_bytes / whole
    weights_bytes, cache_bytes = memory.weights_bytes * in_ram, memory.cache_bytes * in_ram
    free = f"but only {free_ram / 1e9:.1f} GB of memory are free"
    if cache_bytes > free_ram:
        raise CannotLoad(
            f"A cache of {sizes.shape.num_cells:,} tokens needs {cache_bytes / 1e9:.1f} GB, "
            f"{free}. Lower context_size and cache_tokens.",
            keys=["context_size", "cache_tokens"],
        )
    pinned_bytes = weights_bytes - (0 if sizes.placement.mlock else memory.mapped_bytes)
    if pinned_bytes + cache_bytes > free_ram:
        raise CannotLoad(
            f"The weights need {pinned_bytes / 1e9:.1f} GB that cannot be paged out, beside the "
            f"cache, {free}. Use a smaller quantisation, or set mmap: true and mmlock: false.",
            keys=["mmap", "mmlock"],
        )
    return sizes


def _longest_context(
    request: pb.LoadRequest, header: GgufHeader, cache_tokens: int = 0
) -> tuple[int, str, list[str]]:
    """Whatever the memory. Also why, if none was asked for, and warnings."""
    trained = header.size("context_length")
    size = choose_context_size(request.context_size or -1, trained)
    if not request.context_size:
        if cache_tokens and (fixed := max(cache_tokens, FIXED_CONTEXT)) < size:
            return fixed, "the size of the cache, which cache_tokens sets", []
        return size, "the model's trained length" if trained else "the file gives no length", []
    if request.context_within_training and 0 < trained < size:
        return trained, "the model's trained length", []
    if size <= trained or "position_embd.weight" not in header.tensor_names:
        return size, "", []
    warning = f"context_size was lowered from {size} to {trained}: the model has no more positions."
    return trained, "", [OptionWarning("context_size", warning)]


def _long_rope_cells(header: GgufHeader) -> int:
    """LongRoPE picks its factors by the size of the cache, which must not grow across that line."""
    has_two = "rope_factors_long.weight" in header.tensor_names
    return int(header.size("rope.scaling.original_context_length")) + 1 if has_two else 0


def _with_mmap(
    request: pb.LoadRequest,
    header: GgufHeader,
    planner: Planner,
    model: DryModel,
    usage: Breakdown,
    free_ram: int,
) -> pb.Placement:
    if request.placement.HasField("mmap"):
        return model.placement
    memory = planner.estimate(model, usage, mapped=False)
    # Repacked weights are copies, and a mapping would keep their originals in memory as well.
    is_repacked = 2 * usage.mappable_bytes < usage.weights[CPU] <= planner.budget.ram_bytes
    # Podium's kernels prefetch, so huge pages would not repay the slower load.
    prefetches = find_kernels(not request.no_cpu_kernels).serves(header.main_type)
    is_copied = is_repacked or (not prefetches and worth_copying(memory, free_ram))
    return changed(model.placement, mmap=not is_copied)


def _estimate(
    planner: Planner,
    model: DryModel,
    placement: pb.Placement,
    cache_tokens: int,
    others: list[ContextShape],
    shape: ContextShape,
    *,
    at_load: bool = False,
) -> pb.MemoryEstimate:
    usage = model.measure(shape, *others)
    memory = planner.estimate(model, usage, mapped=placement.mmap, at_load=at_load)
    memory.cache_tokens, memory.allocated_tokens = cache_tokens, shape.num_cells
    return memory
