"""A checkpoint's config.json, and the check that llama.cpp supports its model."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import AliasChoices, BaseModel, Field, NonNegativeInt, PositiveFloat, PositiveInt

from gallery.documents import read_json, validate
from gallery.errors import GalleryError
from gallery.importer.gptq.settings import is_gptq, read_quantization
from gallery.importer.weight_files import indexed_tensors

log = logging.getLogger(__name__)


def unsupported(what: str) -> GalleryError:
    return GalleryError(
        f"Cannot import {what}. Use a ready-made GGUF of this model, "
        "or serve its folder with the transformers backend."
    )


# The architecture as transformers names it, and as llama.cpp does.
ARCHITECTURES = {
    "LlamaForCausalLM": "llama",
    "MistralForCausalLM": "llama",
    "Qwen2ForCausalLM": "qwen2",
    "Qwen3ForCausalLM": "qwen3",
    "MixtralForCausalLM": "llama",
    "Qwen2MoeForCausalLM": "qwen2moe",
    "Qwen3MoeForCausalLM": "qwen3moe",
}
# SmolVLM's family: a Llama, whose config is `text_config`, and a projector.
VISION_ARCHITECTURES = ("Idefics3ForConditionalGeneration", "SmolVLMForConditionalGeneration")
# A nested config is saved without the values that equal these.
_LLAMA_DEFAULTS = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "max_position_embeddings": 2048,
}


class Identity(BaseModel):
    """Read first: another family's config would fail on some field and hide the real cause."""

    architectures: list[str] | None = None
    model_type: str = "unnamed"
    quantization_config: dict[str, Any] | None = None

    @property
    def name(self) -> str:
        return self.architectures[0] if self.architectures else self.model_type

    @property
    def has_projector(self) -> bool:
        return self.name in VISION_ARCHITECTURES


class _VisionLanguageConfig(BaseModel):
    text_config: dict[str, Any] = {}
    tie_word_embeddings: bool | None = None


class Experts(NamedTuple):
    number: int
    number_used: int  # for each token
    width: int
    shared_width: int | None = None  # of one more, which every token uses


class Config(BaseModel):
    """Fields and defaults are those of transformers."""

    architectures: list[str]
    vocab_size: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    max_position_embeddings: PositiveInt
    rms_norm_eps: PositiveFloat = 1e-6
    hidden_act: str = "silu"
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    sliding_window: NonNegativeInt | None = 4096
    use_sliding_window: bool = False
    max_window_layers: int = 28
    layer_types: list[str] | None = None
    rope_theta: PositiveFloat = 10_000.0
    rope_scaling: dict[str, Any] | None = None
    rope_parameters: dict[str, Any] | None = None
    partial_rotary_factor: float | None = None
    bos_token_id: int | None = None
    eos_token_id: int | list[int] | None = None
    num_experts: int | None = Field(
        None, validation_alias=AliasChoices("num_experts", "num_local_experts")
    )
    num_experts_per_tok: int | None = None
    moe_intermediate_size: int | None = None
    shared_expert_intermediate_size: int | None = None
    norm_topk_prob: bool | None = None
    decoder_sparse_step: int | None = 1
    mlp_only_layers: list[int] | None = None

    @property
    def architecture(self) -> str:
        return ARCHITECTURES[self.architectures[0]]

    @property
    def family(self) -> str:
        """The architecture whose attention it has."""
        return self.architecture.removesuffix("moe")

    @property
    def experts(self) -> Experts | None:
        sizes = (self.num_experts or 0, self.num_experts_per_tok or 0)
        match self.architectures[0]:
            case "MixtralForCausalLM":
                return Experts(*sizes, self.intermediate_size)
            case "Qwen2MoeForCausalLM":
                shared_width = self.shared_expert_intermediate_size or 0
                return Experts(*sizes, self.moe_intermediate_size or 0, shared_width)
            case "Qwen3MoeForCausalLM":
                return Experts(*sizes, self.moe_intermediate_size or 0)
        return None

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        if self.head_dim:
            return self.head_dim
        return 128 if self.architecture == "qwen3" else self.hidden_size // self.num_attention_heads

    @property
    def window(self) -> int | None:
        """The size of the sliding attention window, or None if no layer has one."""
        if self.architecture == "llama" and self.experts:
            slides = "sliding_window" in self.model_fields_set
        elif self.architecture == "llama":
            slides = self.architectures[0] == "MistralForCausalLM"
        elif self.layer_types is not None:
            slides = self.use_sliding_window and "sliding_attention" in self.layer_types
        elif self.experts:
            slides = self.use_sliding_window
        else:
            slides = self.use_sliding_window and self.max_window_layers < self.num_hidden_layers
        return (self.sliding_window or None) if slides else None


def read_identity(folder: Path) -> Identity:
    path = folder / "config.json"
    if not path.is_file():
        raise GalleryError(f"{folder} has no config.json. Name the folder of a whole checkpoint.")
    return read_json(Identity, path)


def read_config(folder: Path) -> Config:
    identity = read_identity(folder)
    if identity.name not in ARCHITECTURES and not identity.has_projector:
        known = ", ".join([*ARCHITECTURES, *VISION_ARCHITECTURES, "BertModel"])
        refusal = unsupported(f"the architecture {identity.name} (known: {known})")
        if is_gptq(folder):
            raise GalleryError(f"{refusal} For GPTQ weights, that needs the gptqmodel package.")
        raise refusal
    if quantization := read_quantization(folder):
        quantization.require_importable()

    path = folder / "config.json"
    config = _read_text_config(path) if identity.has_projector else read_json(Config, path)
    if config.hidden_act not in ("silu", "swish"):
        raise unsupported(f"the activation {config.hidden_act}")
    if config.num_attention_heads % config.kv_heads or config.head_size % 2:
        raise unsupported(
            f"{config.num_attention_heads} heads of size {config.head_size} "
            f"over {config.kv_heads} key-value heads"
        )
    heads_width = config.head_size * config.num_attention_heads
    if config.family == "qwen2" and heads_width != config.hidden_size:
        raise unsupported(f"a Qwen2 model with its own head_dim ({config.head_size})")
    if config.family == "qwen3" and config.attention_bias:
        raise unsupported("a Qwen3 model with attention_bias")
    if experts := config.experts:
        _check_experts(config, experts)
        # Known this early, an install can still keep the checkpoint for transformers.
        if any(name.endswith(".experts.gate_up_proj") for name in indexed_tensors(folder)):
            raise unsupported("a checkpoint with all of a layer's experts in one tensor")
    return config


def _check_experts(config: Config, experts: Experts) -> None:
    widths = [width for width in (experts.width, experts.shared_width) if width is not None]
    if not 0 < experts.number_used <= experts.number or min(widths) < 1:
        raise unsupported("a model whose config.json lacks the number or the size of its experts")
    if config.mlp_only_layers or config.decoder_sparse_step != 1:
        raise unsupported("a model with experts in only some of its layers")
    # llama.cpp has one rule for each architecture, and no setting.
    is_normalised = config.architecture == "qwen3moe"
    if config.family != "llama" and bool(config.norm_topk_prob) != is_normalised:
        raise unsupported(f"{config.architectures[0]} with norm_topk_prob {not is_normalised}")
    if config.architecture == "qwen2moe" and config.tie_word_embeddings:
        raise unsupported("a Qwen2 model with experts and tied embeddings")


def _read_text_config(path: Path) -> Config:
    whole = read_json(_VisionLanguageConfig, path)
    if (kind := whole.text_config.get("model_type", "llama")) != "llama":
        raise unsupported(f"a vision model whose text model is {kind}")
    fields = _LLAMA_DEFAULTS | whole.text_config | {"architectures": ["LlamaForCausalLM"]}
    if whole.tie_word_embeddings is not None:
        fields["tie_word_embeddings"] = whole.tie_word_embeddings
    return validate(Config, fields, f"text_config of {path}")


def exact_context_length(config: Config, trained_length: int) -> int:
    """llama.cpp gives these families full attention, which equals a window until it is full."""
    if config.window is None or config.window >= trained_length:
        return trained_length
    log.warning(
        "llama.cpp does not slide this model's attention window, so its context is set to the "
        f"window's {config.window} tokens instead of {trained_length}."
    )
    return config.window
