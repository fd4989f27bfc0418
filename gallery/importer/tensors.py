"""The tensors that a model must have, with llama.cpp's name and layout for each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gallery.errors import GalleryError
from gallery.importer.checkpoint import DTYPES, StoredTensor, as_floats
from gallery.importer.config import Config, Experts, unsupported
from gallery.importer.gptq.blocks import Storage, best_storage, common_storage, encode
from gallery.importer.gptq.packing import SLAB_VALUES, CheckpointTensors, PackedTensor

EMBEDDING = "model.embed_tokens.weight"
OUTPUT = "lm_head.weight"


@dataclass(frozen=True)
class TensorSpec:
    """A place in the model that one tensor fills."""

    source_name: str
    gguf_name: str
    shape: tuple[int, ...]
    interleaved_heads: int | None = None
    full_precision: bool = False
    is_expert: bool = False  # it shares its GGUF name with the layer's other experts


@dataclass(frozen=True)
class Tensor:
    slot: TensorSpec
    stored: StoredTensor | PackedTensor

    def __post_init__(self) -> None:
        if isinstance(self.stored, StoredTensor) and self.stored.is_integer:
            raise unsupported(f"the tensor {self.slot.source_name} of type {self.stored.dtype}")

    @cached_property
    def storage(self) -> Storage:
        """For a GPTQ checkpoint that is to stay as near as can be to what it is."""
        return (
            best_storage(self.stored) if isinstance(self.stored, PackedTensor) else Storage("F16")
        )

    def load(self, dtype: str) -> NDArray[Any]:
        if isinstance(self.stored, PackedTensor):
            is_copy = dtype not in DTYPES and self.storage.is_copy
            values = encode(self.stored, Storage(dtype, is_copy))
        else:
            values = self._cast(self.stored, dtype)
        if heads := self.slot.interleaved_heads:
            # transformers rotates a head's first half against its second half;
            # llama.cpp's `llama` rotates neighbouring rows against each other.
            halves = values.reshape(heads, 2, -1, *values.shape[1:])
            return halves.swapaxes(1, 2).reshape(values.shape)
        return values

    def _cast(self, stored: StoredTensor, dtype: str) -> NDArray[Any]:
        """Works in slabs, so that no float32 copy of a large tensor ever exists."""
        unchanged = dtype == stored.dtype
        source = stored.read().reshape(-1)
        result = source if unchanged else np.empty(source.size, DTYPES[dtype])
        for start in range(0, source.size, SLAB_VALUES):
            slab = as_floats(source[start : start + SLAB_VALUES], stored.dtype)
            self._check_range(slab, dtype)
            if not unchanged:
                result[start : start + SLAB_VALUES] = slab
        return result.reshape(stored.shape)

    def _check_range(self, slab: NDArray[Any], dtype: str) -> None:
        name, largest = self.slot.source_name, float(np.abs(slab).max())
        if not np.isfinite(largest):
            raise GalleryError(f"The tensor {name} holds NaN or infinity. Fetch the model again.")
        if dtype == "F16" and largest > float(np.finfo(np.float16).max):
            raise GalleryError(f"The tensor {name} holds {largest:g}, beyond f16. Import as f32.")


@dataclass(frozen=True)
class ExpertStack(Tensor):
    """llama.cpp holds one matrix of all a layer's experts in one tensor, and so in one format."""

    experts: tuple[Tensor, ...]

    @classmethod
    def of(cls, experts: list[Tensor]) -> "ExpertStack":
        slot = replace(experts[0].slot, shape=(len(experts), *experts[0].slot.shape))
        return cls(slot, max((expert.stored for expert in experts), key=_rank), tuple(experts))

    @cached_property
    def storage(self) -> Storage:
        return common_storage({expert.storage for expert in self.experts})

    def load(self, dtype: str) -> NDArray[Any]:
        first = self.experts[0].load(dtype)
        stack = np.empty((len(self.experts), *first.shape), first.dtype)
        for index, expert in enumerate(self.experts):
            stack[index] = expert.load(dtype) if index else first
        return stack


def _rank(stored: StoredTensor | PackedTensor) -> int:
    """The highest stands for a stack, since all the others can be cast to its type."""
    return 3 if isinstance(stored, PackedTensor) else ("BF16", "F16", "F32").index(stored.dtype)


def match_tensors(config: Config, checkpoint: CheckpointTensors) -> list[Tensor]:
    # Old checkpoints store the rotary frequencies, which follow from the config.
    unclaimed = {n: t for n, t in checkpoint.items() if not n.endswith(".rotary_emb.inv_freq")}
    if isinstance(unclaimed.get(OUTPUT), PackedTensor):  # so it is no longer the embedding
        config = config.model_copy(update={"tie_word_embeddings": False})
    if config.tie_word_embeddings and OUTPUT in unclaimed:
        unclaimed.setdefault(EMBEDDING, unclaimed.pop(OUTPUT))
    by_name: dict[str, list[Tensor]] = {}
    for tensor in pair_with_specs(_tensor_specs(config), unclaimed):
        by_name.setdefault(tensor.slot.gguf_name, []).append(tensor)
    return [
        ExpertStack.of(some) if some[0].slot.is_expert else some[0] for some in by_name.values()
    ]


def pair_with_specs(specs: Iterable[TensorSpec], checkpoint: CheckpointTensors) -> list[Tensor]:
    """Pair every spec with its tensor, and refuse a checkpoint with more, fewer or others."""
    unclaimed = dict(checkpoint)
    tensors = []
    for spec in specs:
        stored = unclaimed.pop(spec.source_name, None)
        if stored is None or stored.shape != spec.shape:
            found = "lacks it" if stored is None else f"has the shape {stored.shape}"
            raise GalleryError(
                f"config.json calls for the tensor {spec.source_name} of shape {spec.shape}, "
                f"but the checkpoint {found}. Fetch both from the same model."
            )
        tensors.append(Tensor(spec, stored))
    unclaimed = {n: t for n, t in unclaimed.items() if not _is_idle_bias(n, checkpoint)}
    if unclaimed:
        others = f" and {len(unclaimed) - 1} more" if len(unclaimed) > 1 else ""
        raise unsupported(f"the unknown tensor {min(unclaimed)}{others}")
    return tensors


def _is_idle_bias(name: str, checkpoint: CheckpointTensors) -> bool:
    """AutoGPTQ gives every module that it packs a bias, of zeros if the model has none there."""
    module, _, part = name.rpartition(".")
    tensor = checkpoint[name]
    is_packed = isinstance(checkpoint.get(f"{module}.weight"), PackedTensor)
    if not (part == "bias" and is_packed and isinstance(tensor, StoredTensor)):
        return False
    return not as_floats(tensor.read(), tensor.dtype).any()


def _tensor_specs(config: Config) -> Iterator[TensorSpec]:
    table = (config.vocab_size, config.hidden_size)
    yield TensorSpec(EMBEDDING, "token_embd.weight", table)
    for layer in range(config.num_hidden_layers):
        for spec in _layer_specs(config):
            source_name = f"model.layers.{layer}.{spec.source_name}"
            yield replace(spec, source_name=source_name, gguf_name=f"blk.{layer}.{spec.gguf_name}")
    yield TensorSpec("model.norm.weight", "output_norm.weight", (config.hidden_size,))
    if not config.tie_word_embeddings:
        yield TensorSpec(OUTPUT, "output.weight", table)


def _layer_specs(config: Config) -> Iterator[TensorSpec]:
    hidden, inner = config.hidden_size, config.intermediate_size
    queries = config.num_attention_heads * config.head_size
    keys = config.kv_heads * config.head_size
    is_llama = config.architecture == "llama"
    q_heads, k_heads = (config.num_attention_heads, config.kv_heads) if is_llama else (None, None)
    output_bias = is_llama and config.attention_bias
    qkv_bias = output_bias or config.family == "qwen2"
    mlp_bias = is_llama and config.mlp_bias

    yield TensorSpec("input_layernorm.weight", "attn_norm.weight", (hidden,))
    yield from linear("self_attn.q_proj", "attn_q", (queries, hidden), qkv_bias, q_heads)
    yield from linear("self_attn.k_proj", "attn_k", (keys, hidden), qkv_bias, k_heads)
    yield from linear("self_attn.v_proj", "attn_v", (keys, hidden), qkv_bias)
    yield from linear("self_attn.o_proj", "attn_output", (hidden, queries), output_bias)
    if config.family == "qwen3":
        yield TensorSpec("self_attn.q_norm.weight", "attn_q_norm.weight", (config.head_size,))
        yield TensorSpec("self_attn.k_norm.weight", "attn_k_norm.weight", (config.head_size,))
    yield TensorSpec("post_attention_layernorm.weight", "ffn_norm.weight", (hidden,))
    if experts := config.experts:
        yield from _expert_specs(experts, hidden, is_mixtral=is_llama)
        return
    yield from linear("mlp.gate_proj", "ffn_gate", (inner, hidden), mlp_bias)
    yield from linear("mlp.up_proj", "ffn_up", (inner, hidden), mlp_bias)
    yield from linear("mlp.down_proj", "ffn_down", (hidden, inner), mlp_bias)


def _expert_specs(experts: Experts, hidden: int, *, is_mixtral: bool) -> Iterator[TensorSpec]:
    block = "block_sparse_moe" if is_mixtral else "mlp"
    names = ("w1", "w3", "w2") if is_mixtral else ("gate_proj", "up_proj", "down_proj")
    router = (experts.number, hidden)
    yield TensorSpec(f"{block}.gate.weight", "ffn_gate_inp.weight", router, full_precision=True)
    for name, part in zip(names, ("gate", "up", "down"), strict=True):
        order = -1 if part == "down" else 1
        for index in range(experts.number):
            source, shape = f"{block}.experts.{index}.{name}.weight", (experts.width, hidden)
            yield TensorSpec(source, f"ffn_{part}_exps.weight", shape[::order], is_expert=True)
        if experts.shared_width:
            source, shape = f"mlp.shared_expert.{name}.weight", (experts.shared_width, hidden)
            yield TensorSpec(source, f"ffn_{part}_shexp.weight", shape[::order])
    if experts.shared_width:
        source = "mlp.shared_expert_gate.weight"
        yield TensorSpec(source, "ffn_gate_inp_shexp.weight", (1, hidden), full_precision=True)


def linear(
    source: str, gguf: str, shape: tuple[int, ...], has_bias: bool, heads: int | None = None
) -> Iterator[TensorSpec]:
    yield TensorSpec(f"{source}.weight", f"{gguf}.weight", shape, heads)
    if has_bias:
        yield TensorSpec(f"{source}.bias", f"{gguf}.bias", shape[:1], heads)
