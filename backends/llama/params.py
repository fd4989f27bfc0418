"""The parameters of a llama.cpp context, which a dry run and a real one share."""

from dataclasses import dataclass, replace

import llama_cpp as llama

from backends.llama import native
from backends.machine import usable_cores
from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import CannotLoad

# ggml's numbers for the types that llama.cpp can keep a cache in.
CACHE_TYPES = {
    "f32": 0,
    "f16": 1,
    "bf16": 30,
    "f8_e4m3": 43,
    "q8_0": 8,
    "q5_1": 7,
    "q5_0": 6,
    "q4_1": 3,
    "q4_0": 2,
    "iq4_nl": 20,
}

ROPE_SCALINGS = {
    pb.ROPE_SCALING_UNSPECIFIED: llama.LLAMA_ROPE_SCALING_TYPE_UNSPECIFIED,
    pb.ROPE_SCALING_NONE: llama.LLAMA_ROPE_SCALING_TYPE_NONE,
    pb.ROPE_SCALING_LINEAR: llama.LLAMA_ROPE_SCALING_TYPE_LINEAR,
    pb.ROPE_SCALING_YARN: llama.LLAMA_ROPE_SCALING_TYPE_YARN,
}


@dataclass(frozen=True)
class ContextShape:
    """What decides how much memory a context takes."""

    num_cells: int
    num_slots: int
    batch_tokens: int
    num_outputs: int  # the most rows of logits from one batch
    window: int = 0  # how much sliding-window layers keep; 0 is every token
    pooling: int | None = None


def with_cells(shape: ContextShape, num_cells: int) -> ContextShape:
    """Neither a batch nor the slots may outnumber the cells."""
    batch_tokens, num_slots = min(shape.batch_tokens, num_cells), min(shape.num_slots, num_cells)
    return replace(shape, num_cells=num_cells, batch_tokens=batch_tokens, num_slots=num_slots)


def cache_type(name: str) -> int:
    if (number := CACHE_TYPES.get(name.lower() or "f16")) is None:
        raise CannotLoad(
            f"{name!r} is not a cache type. Set cache_type_k and cache_type_v to one of "
            f"{', '.join(CACHE_TYPES)}.",
            keys=["cache_type_k", "cache_type_v"],
        )
    return number


def new_context(
    model: llama.llama_model_p, params: llama.llama_context_params
) -> llama.llama_context_p:
    context: llama.llama_context_p | None = llama.llama_init_from_model(model, params)
    if context is None:
        raise CannotLoad(
            f"llama.cpp cannot make a context: {native.take_errors()}. Lower context_size "
            "and cache_tokens, or remove cache_type_k, cache_type_v and flash_attention.",
            keys=[
                "context_size",
                "cache_tokens",
                "cache_type_k",
                "cache_type_v",
                "flash_attention",
            ],
        )
    return context


def num_spare_slots(request: pb.LoadRequest) -> int:
    """The blocks of a prompt cache on disk pass through a sequence of their own."""
    return int(request.HasField("prompt_cache"))


def make_params(request: pb.LoadRequest, shape: ContextShape) -> llama.llama_context_params:
    params = llama.llama_context_default_params()
    num_slots = shape.num_slots + (0 if shape.pooling else num_spare_slots(request))
    params.n_ctx = shape.num_cells
    params.n_batch = params.n_ubatch = max(shape.batch_tokens, num_slots)
    if shape.window and shape.num_slots > 1:
        # Slots share no window, and llama.cpp gives the windows at most n_ctx cells together.
        params.n_ctx = max(params.n_ctx, shape.window * shape.num_slots + params.n_batch)
    params.n_seq_max = num_slots
    params.n_outputs_max = min(params.n_batch, max(num_slots, shape.num_outputs))
    params.n_threads = params.n_threads_batch = request.threads or usable_cores()
    # One pool of cells for all slots lets them share a prefix, and keeps the count of cells simple.
    params.kv_unified = True
    params.swa_full = not shape.window
    params.offload_kqv = not request.placement.cache_on_cpu
    params.no_perf = True
    if shape.pooling:
        params.embeddings, params.pooling_type = True, shape.pooling

    attention = request.attention
    params.type_k = cache_type(attention.cache_type_k)
    params.type_v = cache_type(attention.cache_type_v)
    if attention.HasField("flash"):
        params.flash_attn_type = (
            llama.LLAMA_FLASH_ATTN_TYPE_ENABLED
            if attention.flash
            else llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
        )
    params.rope_scaling_type = ROPE_SCALINGS[attention.rope_scaling]
    params.rope_freq_base = attention.rope_freq_base
    params.rope_freq_scale = attention.rope_freq_scale
    for field, value in attention.ListFields():
        if field.name.startswith("yarn_"):
            setattr(params, field.name, value)
    return params
