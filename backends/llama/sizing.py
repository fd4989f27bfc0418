"""How large a context and a KV cache a model gets."""

from dataclasses import dataclass

from backends.llama import native
from backends.llama.header import ENCODERS, Header
from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import CannotLoad
from backends.text.model import choose_context_size

DEFAULT_BATCH_TOKENS = 512
DEFAULT_PARALLEL = 16
MAX_PARALLEL = 128
# llama.cpp writes to the whole cache at load, so what it does not need is better left free.
AMPLE_CACHE_TOKENS = 16384
SHARE_OF_FREE_MEMORY = 0.5
# Attention is computed between all the texts of a batch and then masked, so a CPU is fastest
# with few of them.
PACKED_TOKENS_ON_CPU, PACKED_TOKENS_ON_GPU = 128, 2048
MOST_PACKED_TEXTS = 64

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


@dataclass(frozen=True)
class Sizes:
    context_size: int
    batch_tokens: int
    parallel: int
    memory: pb.MemoryEstimate
    warnings: list[str]


@dataclass(frozen=True)
class PoolingSizes(Sizes):
    packed_tokens: int  # texts share a batch up to this; a longer one may take `batch_tokens`


def cache_type(name: str) -> int:
    if (number := CACHE_TYPES.get(name.lower() or "f16")) is None:
        raise CannotLoad(
            f"{name!r} is not a cache type. Set cache_type_k and cache_type_v to one of "
            f"{', '.join(CACHE_TYPES)}."
        )
    return number


def choose_sizes(request: pb.LoadRequest, header: Header, free_ram: int, free_gpu: int) -> Sizes:
    context_size, warnings = _context_size(request, header)
    parallel = min(request.batching.parallel or DEFAULT_PARALLEL, MAX_PARALLEL)
    token_bytes = _cache_bytes_per_token(header, request.attention)
    gpu_share = _gpu_share(request.placement, header) if free_gpu else 0
    cache_gpu_share = 0 if request.placement.cache_on_cpu else gpu_share
    if request.batching.parallel > MAX_PARALLEL:
        warnings.append(f"parallel was lowered to its limit of {MAX_PARALLEL}.")

    cache_tokens = request.batching.cache_tokens
    if not cache_tokens:
        cache_tokens = min(parallel * context_size, max(2 * context_size, AMPLE_CACHE_TOKENS))
        for free, weights_share, cache_share in (
            (free_gpu, gpu_share, cache_gpu_share),
            (free_ram, 1 - gpu_share, 1 - cache_gpu_share),
        ):
            if token_bytes * cache_share:
                spare = (free - header.weights_bytes * weights_share) * SHARE_OF_FREE_MEMORY
                cache_tokens = min(cache_tokens, int(spare / (token_bytes * cache_share)))
    elif cache_tokens < context_size:
        warnings.append(
            f"cache_tokens was raised from {cache_tokens} to the context size of {context_size}, "
            "since one request must fit. Lower context_size for a smaller cache."
        )
    cache_tokens = max(cache_tokens, context_size)

    cache_bytes = cache_tokens * token_bytes + parallel * _state_bytes(header)
    if not request.memory_only:
        _check_cache(cache_tokens, cache_bytes * (1 - cache_gpu_share), free_ram)
        _check_pinned_weights(request.placement, header.weights_bytes * (1 - gpu_share), free_ram)
    memory = pb.MemoryEstimate(
        weights_bytes=header.weights_bytes,
        cache_bytes=cache_bytes,
        cache_tokens=cache_tokens,
        gpu_bytes=int(header.weights_bytes * gpu_share + cache_bytes * cache_gpu_share),
        free_gpu_bytes=free_gpu,
    )
    batch_tokens = request.batching.batch_tokens or DEFAULT_BATCH_TOKENS
    return Sizes(context_size, min(batch_tokens, cache_tokens), parallel, memory, warnings)


def choose_pooling_sizes(
    request: pb.LoadRequest, header: Header, free_ram: int, free_gpu: int
) -> PoolingSizes:
    """For embedding and reranking, which keep nothing from one batch to the next."""
    context_size, warnings = _context_size(request, header)
    gpu_share = _gpu_share(request.placement, header) if free_gpu else 0
    asked = request.batching.batch_tokens
    packed_tokens = asked or (PACKED_TOKENS_ON_GPU if gpu_share else PACKED_TOKENS_ON_CPU)
    packed_tokens = min(packed_tokens, max(context_size, PACKED_TOKENS_ON_GPU))
    cache_tokens = max(context_size, packed_tokens)
    # A causal model can read a text in chunks. Any other must see it whole.
    chunk_tokens = min(max(packed_tokens, asked or DEFAULT_BATCH_TOKENS), cache_tokens)
    batch_tokens = chunk_tokens if header.is_causal else cache_tokens

    cache_bytes = _workspace_bytes(header, request.attention, batch_tokens, cache_tokens)
    if header.architecture not in ENCODERS:
        cache_bytes += cache_tokens * _cache_bytes_per_token(header, request.attention)
        cache_bytes += _state_bytes(header)
    if not request.memory_only:
        _check_cache(cache_tokens, cache_bytes * (1 - gpu_share), free_ram)
        _check_pinned_weights(request.placement, header.weights_bytes * (1 - gpu_share), free_ram)
    memory = pb.MemoryEstimate(
        weights_bytes=header.weights_bytes,
        cache_bytes=cache_bytes,
        cache_tokens=cache_tokens,
        gpu_bytes=int((header.weights_bytes + cache_bytes) * gpu_share),
        free_gpu_bytes=free_gpu,
    )
    parallel = min(MOST_PACKED_TEXTS, packed_tokens)
    return PoolingSizes(context_size, batch_tokens, parallel, memory, warnings, packed_tokens)


def _context_size(request: pb.LoadRequest, header: Header) -> tuple[int, list[str]]:
    trained = header.size("context_length")
    size = choose_context_size(request.context_size, trained)
    if size <= trained or "position_embd.weight" not in header.tensor_names:
        return size, []
    return trained, [
        f"context_size was lowered from {size} to {trained}: the model has no more positions."
    ]


def _workspace_bytes(header: Header, attention: pb.Attention, tokens: int, seen: int) -> int:
    """What one layer holds at its peak, for a batch of tokens that each see so many others."""
    inner = max(_per_layer(header, header.size("feed_forward_length")), default=0)
    floats: int = 6 * header.size("embedding_length") + 2 * inner + seen
    if attention.HasField("flash") and not attention.flash:
        floats += seen * max(_per_layer(header, header.size("attention.head_count")), default=0)
    return 4 * tokens * floats


def _check_cache(cache_tokens: int, cache_bytes: float, free_ram: int) -> None:
    if cache_bytes > free_ram:
        raise CannotLoad(
            f"A cache of {cache_tokens:,} tokens needs {cache_bytes / 1e9:.1f} GB, but only "
            f"{free_ram / 1e9:.1f} GB of memory are free. Lower context_size and cache_tokens."
        )


def _check_pinned_weights(placement: pb.Placement, weights_bytes: float, free_ram: int) -> None:
    """Mapped weights are paged in and out. Others that do not fit get the process killed."""
    pinned = placement.mlock or (placement.HasField("mmap") and not placement.mmap)
    if pinned and weights_bytes > free_ram:
        raise CannotLoad(
            f"The weights need {weights_bytes / 1e9:.1f} GB, but only {free_ram / 1e9:.1f} GB of "
            "memory are free. Use a smaller quantisation, or set mmap: true and mmlock: false."
        )


def _state_bytes(header: Header) -> int:
    """One request's state in the state-space layers: those with no attention heads."""
    heads = header.size("attention.head_count_kv", header.size("attention.head_count"))
    inner, state = header.size("ssm.inner_size"), header.size("ssm.state_size")
    channels = inner + 2 * header.size("ssm.group_count") * state
    floats: int = (header.size("ssm.conv_kernel", 1) - 1) * channels + state * inner
    return 4 * floats * _per_layer(header, heads).count(0)


def _cache_bytes_per_token(header: Header, attention: pb.Attention) -> int:
    """For attention layers. A recurrent layer's state does not grow with the text."""
    heads = _per_layer(header, header.size("attention.head_count"))
    cached_heads = sum(_per_layer(header, header.size("attention.head_count_kv", heads)))
    if not any(heads):
        return 0
    head_size = header.size("embedding_length") // max(heads)
    keys = cached_heads * header.size("attention.key_length", head_size)
    values = cached_heads * header.size("attention.value_length", head_size)
    key_bytes: int = native.ggml_row_size(cache_type(attention.cache_type_k), keys)
    value_bytes: int = native.ggml_row_size(cache_type(attention.cache_type_v), values)
    return key_bytes + value_bytes


def _per_layer(header: Header, value: int | list[int]) -> list[int]:
    return value if isinstance(value, list) else [value] * int(header.size("block_count"))


def _gpu_share(placement: pb.Placement, header: Header) -> float:
    if not placement.HasField("gpu_layers") or placement.gpu_layers < 0:
        return 1
    layers: int = header.size("block_count") + 1  # llama.cpp counts the output as a layer
    return min(1, placement.gpu_layers / layers)
