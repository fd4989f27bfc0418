"""The projector of SmolVLM's family: a SigLIP encoder and the layer that feeds the text model."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from gguf import GGUFType, GGUFWriter, VisionProjectorType
from pydantic import BaseModel, PositiveFloat, PositiveInt

from gallery.documents import read_json, validate
from gallery.errors import GalleryError
from gallery.importer.config import unsupported
from gallery.importer.gptq.packing import CheckpointTensors
from gallery.importer.tensors import Tensor, TensorSpec, linear, pair_with_specs

ENCODER = "model.vision_model."
CONNECTOR = "model.connector."
TEXT_MODEL = "model.text_model."
CHANNELS = 3


class VisionConfig(BaseModel):
    """Fields and defaults are those of transformers."""

    hidden_size: PositiveInt = 1152
    intermediate_size: PositiveInt = 3072
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 16
    image_size: PositiveInt = 224
    patch_size: PositiveInt = 32
    hidden_act: str = "gelu_pytorch_tanh"
    layer_norm_eps: PositiveFloat = 1e-6

    @property
    def patches_per_side(self) -> int:
        return self.image_size // self.patch_size


class _Config(BaseModel):
    vision_config: VisionConfig = VisionConfig()
    scale_factor: PositiveInt = 2


class _Size(BaseModel):
    longest_edge: PositiveInt | None = None


class Preprocessing(BaseModel):
    image_mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    image_std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.5, 0.5, 0.5)
    size: _Size = _Size()


class _ProcessorConfig(BaseModel):
    image_processor: dict[str, Any] | None = None


@dataclass(frozen=True)
class ProjectorCheckpoint:
    architecture: ClassVar = "clip"

    config: VisionConfig
    preprocessing: Preprocessing
    scale_factor: int  # so many patches a side make one token
    text_width: int

    def describe(self, writer: GGUFWriter) -> None:
        config, preprocessing = self.config, self.preprocessing
        writer.add_type(GGUFType.MMPROJ)
        writer.add_clip_has_vision_encoder(True)
        writer.add_clip_projector_type(VisionProjectorType.IDEFICS3)
        writer.add_vision_projection_dim(self.text_width)
        writer.add_vision_projector_scale_factor(self.scale_factor)
        writer.add_vision_image_size(config.image_size)
        writer.add_vision_patch_size(config.patch_size)
        writer.add_vision_embedding_length(config.hidden_size)
        writer.add_vision_feed_forward_length(config.intermediate_size)
        writer.add_vision_block_count(config.num_hidden_layers)
        writer.add_vision_head_count(config.num_attention_heads)
        writer.add_vision_attention_layernorm_eps(config.layer_norm_eps)
        writer.add_vision_use_gelu(True)
        writer.add_vision_image_mean(list(preprocessing.image_mean))
        writer.add_vision_image_std(list(preprocessing.image_std))
        writer.add_vision_preproc_image_size(preprocessing.size.longest_edge or config.image_size)

    def match_tensors(self, checkpoint: CheckpointTensors) -> list[Tensor]:
        own = {name: t for name, t in checkpoint.items() if name.startswith((ENCODER, CONNECTOR))}
        return pair_with_specs(self._tensor_specs(), own)

    def _tensor_specs(self) -> Iterator[TensorSpec]:
        config = self.config
        hidden, inner = config.hidden_size, config.intermediate_size
        patch = (hidden, CHANNELS, config.patch_size, config.patch_size)
        for source, gguf, shape in (
            ("patch_embedding.weight", "patch_embd.weight", patch),
            ("patch_embedding.bias", "patch_embd.bias", (hidden,)),
            (
                "position_embedding.weight",
                "position_embd.weight",
                (config.patches_per_side**2, hidden),
            ),
        ):
            yield TensorSpec(
                f"{ENCODER}embeddings.{source}", f"v.{gguf}", shape, full_precision=True
            )
        layer_parts = (
            ("layer_norm1", "ln1", (hidden,)),
            ("self_attn.q_proj", "attn_q", (hidden, hidden)),
            ("self_attn.k_proj", "attn_k", (hidden, hidden)),
            ("self_attn.v_proj", "attn_v", (hidden, hidden)),
            ("self_attn.out_proj", "attn_out", (hidden, hidden)),
            ("layer_norm2", "ln2", (hidden,)),
            ("mlp.fc1", "ffn_up", (inner, hidden)),
            ("mlp.fc2", "ffn_down", (hidden, inner)),
        )
        for n in range(config.num_hidden_layers):
            for source, gguf, shape in layer_parts:
                name = f"{ENCODER}encoder.layers.{n}.{source}"
                yield from linear(name, f"v.blk.{n}.{gguf}", shape, has_bias=True)
        yield from linear(f"{ENCODER}post_layernorm", "v.post_ln", (hidden,), has_bias=True)
        merged = (self.text_width, hidden * self.scale_factor**2)
        yield from linear(f"{CONNECTOR}modality_projection.proj", "mm.model.fc", merged, False)


def read_projector(folder: Path, text_width: int) -> ProjectorCheckpoint:
    whole = read_json(_Config, folder / "config.json")
    config = whole.vision_config
    if config.hidden_act not in ("gelu_pytorch_tanh", "gelu_new", "gelu"):
        raise unsupported(f"a vision encoder with the activation {config.hidden_act}")
    if config.hidden_size % config.num_attention_heads:
        raise unsupported(f"{config.num_attention_heads} heads in a width of {config.hidden_size}")
    if not config.patches_per_side or config.patches_per_side % whole.scale_factor:
        raise unsupported(
            f"a scale_factor of {whole.scale_factor} for {config.patches_per_side} patches a side"
        )
    return ProjectorCheckpoint(config, _read_preprocessing(folder), whole.scale_factor, text_width)


def text_tensors(checkpoint: CheckpointTensors) -> CheckpointTensors:
    """All that is not the projector's, named as in a checkpoint of the text model alone."""
    return {
        name.replace(TEXT_MODEL, "model.", 1): stored
        for name, stored in checkpoint.items()
        if not name.startswith((ENCODER, CONNECTOR))
    }


def _read_preprocessing(folder: Path) -> Preprocessing:
    """transformers 5 keeps it inside processor_config.json."""
    newer, older = folder / "processor_config.json", folder / "preprocessor_config.json"
    if nested := read_json(_ProcessorConfig, newer).image_processor:
        return validate(Preprocessing, nested, newer)
    if not older.exists():
        raise GalleryError(
            f"{folder} has no {older.name}, which says how a picture is prepared. "
            "Copy it from the model that this one was trained from."
        )
    return read_json(Preprocessing, older)
