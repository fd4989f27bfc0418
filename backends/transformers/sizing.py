"""A checkpoint's context length and memory estimate."""

from transformers import PretrainedConfig

from backends.protocol import worker_pb2 as pb

# These keep a state of a fixed size, or nothing.
UNCACHED_LAYERS = frozenset({"linear_attention", "mamba", "conv"})


def trained_context_size(config: PretrainedConfig) -> int:
    return position_table_size(config) or _first(
        config, "max_position_embeddings", "n_positions", "seq_length"
    )


def default_context_reason(trained: int) -> str:
    return "the model's trained length" if trained else "the model's files give no trained length"


def position_table_size(config: PretrainedConfig) -> int:
    """The positions of a model that looks them up in a table. 0 if it computes them."""
    if getattr(config, "rope_parameters", None):
        return 0
    return _first(
        config, "max_position_embeddings", "max_encoder_position_embeddings", "max_seq_len"
    )


def estimate_memory(
    config: PretrainedConfig, parameters: int, context_size: int, number_bytes: int, on_gpu: bool
) -> pb.MemoryEstimate:
    """Caches grow with their requests, so this counts one request that fills the context."""
    heads = _first(config, "num_attention_heads")
    head_size = _first(config, "head_dim", "d_kv") or _first(config, "hidden_size") // (heads or 1)
    per_layer = 2 * (_first(config, "num_key_value_heads") or heads) * head_size
    # A decoder also keeps keys and values for the encoder's output.
    entries = _cache_entries(config, context_size) * (2 if config.is_encoder_decoder else 1)
    weights_bytes = parameters * number_bytes
    cache_bytes = entries * per_layer * number_bytes
    return pb.MemoryEstimate(
        weights_bytes=weights_bytes,
        cache_bytes=cache_bytes,
        cache_tokens=context_size,
        gpu_bytes=weights_bytes + cache_bytes if on_gpu else 0,
    )


def estimate_scoring_memory(
    config: PretrainedConfig, parameters: int, batch_tokens: int, number_bytes: int, *, on_gpu: bool
) -> pb.MemoryEstimate:
    """Nothing is cached, so this counts what one layer holds for a full batch."""
    hidden = _first(config, "hidden_size")
    inner = _first(config, "intermediate_size") or 4 * hidden
    weights_bytes = parameters * number_bytes
    batch_bytes = batch_tokens * (6 * hidden + 2 * inner) * number_bytes
    return pb.MemoryEstimate(
        weights_bytes=weights_bytes,
        cache_bytes=batch_bytes,
        gpu_bytes=weights_bytes + batch_bytes if on_gpu else 0,
    )


def _cache_entries(config: PretrainedConfig, tokens: int) -> int:
    """The tokens that each layer keeps, added up."""
    kept = dict.fromkeys(UNCACHED_LAYERS, 0)
    kept["sliding_attention"] = min(tokens, _first(config, "sliding_window") or tokens)
    kinds = getattr(config, "layer_types", None) or [""] * _first(config, "num_hidden_layers")
    return sum(kept.get(kind, tokens) for kind in kinds)


def _first(config: PretrainedConfig, *names: str) -> int:
    """Model families name the same size differently."""
    sizes = (getattr(config, name, None) for name in names)
    return next((size for size in sizes if isinstance(size, int) and size > 0), 0)
