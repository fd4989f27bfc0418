"""BERT as an embedding model, pooled as its sentence-transformers files say."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from gguf import GGUFWriter, PoolingType
from pydantic import BaseModel, PositiveFloat, PositiveInt, RootModel

from gallery.documents import read_json
from gallery.errors import GalleryError
from gallery.importer.config import unsupported
from gallery.importer.gptq.packing import CheckpointTensors
from gallery.importer.tensors import Tensor, TensorSpec, linear, pair_with_specs
from gallery.importer.tokenizer.word_piece import WordPiece, read_word_piece

log = logging.getLogger(__name__)

# By sentence-transformers' names of old and of today.
POOLINGS = {
    "mean_tokens": PoolingType.MEAN,
    "mean": PoolingType.MEAN,
    "cls_token": PoolingType.CLS,
    "cls": PoolingType.CLS,
    "lasttoken": PoolingType.LAST,
}
# Heads for pre-training, which no embedding passes through.
UNUSED_TENSORS = ("pooler.", "cls.")


class BertConfig(BaseModel):
    """Fields and defaults are those of transformers."""

    architectures: list[str] | None = None
    vocab_size: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    max_position_embeddings: PositiveInt = 512
    type_vocab_size: PositiveInt = 2
    layer_norm_eps: PositiveFloat = 1e-12
    hidden_act: str = "gelu"
    position_embedding_type: str = "absolute"
    is_decoder: bool = False


class _Module(BaseModel):
    type: str
    path: str = ""


@dataclass(frozen=True)
class Bert:
    architecture: ClassVar = "bert"

    config: BertConfig
    tokenizer: WordPiece
    pooling: PoolingType

    def describe(self, writer: GGUFWriter) -> None:
        config = self.config
        writer.add_context_length(config.max_position_embeddings)
        writer.add_block_count(config.num_hidden_layers)
        writer.add_embedding_length(config.hidden_size)
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count(config.num_attention_heads)
        writer.add_layer_norm_eps(config.layer_norm_eps)
        writer.add_token_type_count(config.type_vocab_size)
        writer.add_causal_attention(False)
        writer.add_pooling_type(self.pooling)
        self.tokenizer.describe(writer)

    def match_tensors(self, checkpoint: CheckpointTensors) -> list[Tensor]:
        renamed = {_modern_name(name): stored for name, stored in checkpoint.items()}
        used = {n: stored for n, stored in renamed.items() if not n.startswith(UNUSED_TENSORS)}
        return pair_with_specs(_tensor_specs(self.config), used)


def read_bert(folder: Path) -> Bert:
    config = read_json(BertConfig, folder / "config.json")
    saved_as = (config.architectures or ["BertModel"])[0]
    if saved_as == "BertForSequenceClassification":
        raise GalleryError(
            f"Cannot import a cross-encoder ({saved_as}): llama.cpp does not tell its query from "
            "its document, and would rank wrongly. Serve its folder with the transformers backend."
        )
    if saved_as not in ("BertModel", "BertForMaskedLM", "BertForPreTraining") or config.is_decoder:
        raise unsupported(f"the architecture {saved_as}{' as a decoder' * config.is_decoder}")
    if config.hidden_act not in ("gelu", "gelu_new", "gelu_pytorch_tanh"):
        raise unsupported(f"the activation {config.hidden_act}")
    if config.position_embedding_type != "absolute":
        raise unsupported(f"BERT with {config.position_embedding_type} positions")
    if config.hidden_size % config.num_attention_heads:
        raise unsupported(f"{config.num_attention_heads} heads in a width of {config.hidden_size}")
    return Bert(config, read_word_piece(folder, config.vocab_size), _read_pooling(folder))


def _read_pooling(folder: Path) -> PoolingType:
    listing = folder / "modules.json"
    modules = read_json(RootModel[list[_Module]], listing).root if listing.exists() else []
    paths = {module.type.rpartition(".")[2]: module.path for module in modules}
    if others := paths.keys() - {"Transformer", "Pooling", "Normalize"}:
        raise GalleryError(
            f"Cannot import a model with the sentence-transformers module {min(others)}. "
            "Use a ready-made GGUF of this model."
        )
    path = folder / paths.get("Pooling", "1_Pooling") / "config.json"
    if not path.is_file():
        log.warning(
            "The checkpoint does not say how it is pooled, so the mean is taken. "
            "To choose another way, set parameters.pooling in the model's YAML."
        )
        return PoolingType.MEAN
    settings = read_json(RootModel[dict[str, Any]], path).root
    prefix = "pooling_mode_"
    modes = [key.removeprefix(prefix) for key, on in settings.items() if on and prefix in key]
    mode = str(settings.get("pooling_mode") or " and ".join(modes))
    if mode not in POOLINGS:
        raise unsupported(f"the pooling {mode!r}")
    return POOLINGS[mode]


def _modern_name(name: str) -> str:
    return name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias")


def _tensor_specs(config: BertConfig) -> Iterator[TensorSpec]:
    hidden, inner = config.hidden_size, config.intermediate_size
    yield TensorSpec(
        "embeddings.word_embeddings.weight", "token_embd.weight", (config.vocab_size, hidden)
    )
    # llama.cpp adds these two as they are, so they must be f32.
    for source, gguf, rows in (
        ("position", "position_embd", config.max_position_embeddings),
        ("token_type", "token_types", config.type_vocab_size),
    ):
        name = f"embeddings.{source}_embeddings.weight"
        yield TensorSpec(name, f"{gguf}.weight", (rows, hidden), full_precision=True)
    yield from linear("embeddings.LayerNorm", "token_embd_norm", (hidden,), has_bias=True)
    layer_parts = (
        ("attention.self.query", "attn_q", (hidden, hidden)),
        ("attention.self.key", "attn_k", (hidden, hidden)),
        ("attention.self.value", "attn_v", (hidden, hidden)),
        ("attention.output.dense", "attn_output", (hidden, hidden)),
        ("attention.output.LayerNorm", "attn_output_norm", (hidden,)),
        ("intermediate.dense", "ffn_up", (inner, hidden)),
        ("output.dense", "ffn_down", (hidden, inner)),
        ("output.LayerNorm", "layer_output_norm", (hidden,)),
    )
    for n in range(config.num_hidden_layers):
        for source, gguf, shape in layer_parts:
            yield from linear(f"encoder.layer.{n}.{source}", f"blk.{n}.{gguf}", shape, True)
