"""An import from start to end: read and check everything, write the GGUF, quantise it."""

import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from gguf import GGML_QUANT_VERSION, GGMLQuantizationType, GGUFWriter

from gallery.errors import GalleryError
from gallery.importer.bert import Bert, read_bert
from gallery.importer.checkpoint import DTYPES, list_tensors
from gallery.importer.config import Config, exact_context_length, read_config, read_identity
from gallery.importer.gptq.packing import CheckpointTensors, join_packed
from gallery.importer.gptq.settings import QUANTIZE_CONFIG, read_quantization
from gallery.importer.output_types import AUTO, FLOAT_TYPES, QUANTISED_TYPES
from gallery.importer.projector import ProjectorCheckpoint, read_projector, text_tensors
from gallery.importer.rope import Rope, read_rope
from gallery.importer.sampling import Sampling, read_sampling
from gallery.importer.tensors import Tensor, match_tensors
from gallery.importer.tokenizer.reader import Tokenizer, read_tokenizer
from gallery.importer.written_types import (
    file_type,
    peak_bytes,
    settle_type,
    written_bytes,
    written_dtype,
)
from gallery.progress import OnProgress, Progress
from gallery.store.disk import publish, refuse_existing, require_free_space
from gallery.uris import projector_beside


@dataclass(frozen=True)
class DecoderModel:
    """A text model: everything but the weights."""

    config: Config
    rope: Rope
    tokenizer: Tokenizer
    sampling: Sampling | None = None
    projector: ProjectorCheckpoint | None = None

    @property
    def architecture(self) -> str:
        return self.config.architecture

    def match_tensors(self, checkpoint: CheckpointTensors) -> list[Tensor]:
        return match_tensors(
            self.config, text_tensors(checkpoint) if self.projector else checkpoint
        )

    def describe(self, writer: GGUFWriter) -> None:
        # No general.name: llama.cpp changes how it tokenises when that holds certain words.
        config = self.config
        writer.add_vocab_size(config.vocab_size)
        writer.add_context_length(exact_context_length(config, self.rope.context_length(config)))
        writer.add_block_count(config.num_hidden_layers)
        writer.add_embedding_length(config.hidden_size)
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count(config.num_attention_heads)
        writer.add_head_count_kv(config.kv_heads)
        writer.add_key_length(config.head_size)
        writer.add_value_length(config.head_size)
        writer.add_rope_dimension_count(config.head_size)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        if experts := config.experts:
            writer.add_expert_count(experts.number)
            writer.add_expert_used_count(experts.number_used)
            if config.family != "llama":
                writer.add_expert_feed_forward_length(experts.width)
            if experts.shared_width:
                writer.add_expert_shared_feed_forward_length(experts.shared_width)
        self.rope.describe(writer)
        self.tokenizer.describe(writer)
        if self.sampling:
            self.sampling.describe(writer)


Model = DecoderModel | Bert


def read_model(source: Path) -> Model:
    identity = read_identity(source)
    if identity.model_type == "bert":
        return read_bert(source)
    config = read_config(source)
    rope, tokenizer = read_rope(config), read_tokenizer(source, config)
    sampling = read_sampling(source, config.vocab_size)
    projector = read_projector(source, config.hidden_size) if identity.has_projector else None
    return DecoderModel(config, rope, tokenizer, sampling, projector)


def convert(
    source: Path, destination: Path, output_type: str, on_progress: OnProgress, base_name: str = ""
) -> None:
    """A model that sees also gets its projector, in the file that `projector_beside` names."""
    refuse_existing(destination)
    model, checkpoint = read_model(source), _read_checkpoint(source, base_name)
    tensors = model.match_tensors(checkpoint)
    output_type = settle_type(tensors, output_type)
    projector = model.projector if isinstance(model, DecoderModel) else None
    projector_tensors = projector.match_tensors(checkpoint) if projector else []
    # llama.cpp's quantiser does not take projectors.
    projector_type = output_type if output_type in FLOAT_TYPES else "f16"
    if projector:
        refuse_existing(projector_beside(destination))
    require_free_space(
        destination.parent,
        peak_bytes(tensors, output_type) + peak_bytes(projector_tensors, projector_type),
    )

    with tempfile.TemporaryDirectory(prefix=".import-", dir=destination.parent) as scratch:
        finished = unquantised = Path(scratch, "floats.partial")
        _write_gguf(unquantised, model, tensors, output_type, on_progress)
        if output_type in QUANTISED_TYPES:
            # Loading llama.cpp takes longer than refusing a checkpoint does.
            from gallery.importer.quantise import quantise

            finished = Path(scratch, "quantised.partial")
            quantise(unquantised, finished, output_type, on_progress)
        outputs = [(finished, destination)]
        if projector:
            written = Path(scratch, "projector.partial")
            _write_gguf(written, projector, projector_tensors, projector_type, on_progress)
            outputs.insert(0, (written, projector_beside(destination)))
        for _, path in outputs:
            refuse_existing(path)
        for written, path in outputs:
            publish(written, path)


def _read_checkpoint(source: Path, base_name: str) -> CheckpointTensors:
    checkpoint = list_tensors(source, base_name)
    if quantization := read_quantization(source):
        quantization.require_importable()
        return join_packed(checkpoint, quantization)
    if any(name.endswith(".qweight") for name in checkpoint):
        raise GalleryError(
            f"{source} has quantised weights, but no {QUANTIZE_CONFIG} to say how they are packed. "
            "If they are GPTQ, fetch that file too. Otherwise use a ready-made GGUF of this model."
        )
    return checkpoint


def _write_gguf(
    path: Path,
    model: Model | ProjectorCheckpoint,
    tensors: list[Tensor],
    output_type: str,
    on_progress: OnProgress,
) -> None:
    with closing(GGUFWriter(path, model.architecture)) as writer:
        model.describe(writer)
        writer.add_file_type(file_type(tensors, output_type))
        if output_type == AUTO:
            writer.add_quantization_version(GGML_QUANT_VERSION)
        divisors = None
        if isinstance(model, DecoderModel):
            divisors = model.rope.frequency_divisors(model.config.head_size)
        if divisors is not None:
            writer.add_tensor_info(
                "rope_freqs.weight", divisors.shape, divisors.dtype, divisors.nbytes
            )
        for tensor in tensors:
            dtype = written_dtype(tensor, output_type)
            writer.add_tensor_info(
                tensor.slot.gguf_name,
                tensor.slot.shape,
                DTYPES["F32"],  # with any but bytes, the writer takes the shape as it is
                written_bytes(tensor, output_type),
                GGMLQuantizationType[dtype],
            )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()

        if divisors is not None:
            writer.write_tensor_data(divisors)
        for done, tensor in enumerate(tensors, start=1):
            writer.write_tensor_data(tensor.load(written_dtype(tensor, output_type)))
            on_progress(Progress("converting", done, len(tensors), "tensors"))
