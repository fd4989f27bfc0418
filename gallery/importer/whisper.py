"""A Whisper checkpoint to whisper.cpp's own file format, at 16 bits."""

import math
import struct
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, RootModel

from gallery.documents import parse_json, read_json
from gallery.errors import GalleryError
from gallery.importer.checkpoint import DTYPES, list_tensors
from gallery.importer.tensors import Tensor, TensorSpec
from gallery.progress import OnProgress, Progress
from gallery.store.disk import publish, refuse_existing, require_free_space

MAGIC = 0x67676D6C
F16 = 1
FREQUENCY_BINS = 201  # of a 400-sample window
TOP_HERTZ = 8000
# Byte-level BPE spells these bytes as themselves, and the others, in order, from U+0100 on.
PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_OF = {chr(byte): byte for byte in PRINTABLE} | {
    chr(0x100 + place): byte for place, byte in enumerate(sorted({*range(256)} - {*PRINTABLE}))
}

Size = Annotated[int, Field(gt=0, le=2**20)]


class WhisperConfig(BaseModel):
    model_type: Literal["whisper"]
    vocab_size: Size
    d_model: Size
    num_mel_bins: Size
    max_source_positions: Size
    encoder_attention_heads: Size
    encoder_layers: Size
    max_target_positions: Size
    decoder_attention_heads: Size
    decoder_layers: Size

    @property
    def header(self) -> tuple[int, ...]:
        encoder = (self.d_model, self.encoder_attention_heads, self.encoder_layers)
        decoder = (self.d_model, self.decoder_attention_heads, self.decoder_layers)
        return (
            *(MAGIC, self.vocab_size),
            *(self.max_source_positions, *encoder),
            *(self.max_target_positions, *decoder),
            *(self.num_mel_bins, F16),
        )


@dataclass(frozen=True)
class Whisper:
    """Everything but the weights."""

    config: WhisperConfig
    tokens: list[bytes]


def read_whisper(checkpoint: Path) -> Whisper:
    config = read_json(WhisperConfig, checkpoint / "config.json")
    path = checkpoint / "vocab.json"
    if not path.is_file():
        raise GalleryError(f"{checkpoint} has no vocab.json. Fetch it from the same model.")
    ids = parse_json(RootModel[dict[str, int]], path.read_bytes(), path).root
    if sorted(ids.values()) != list(range(len(ids))) or {*"".join(ids)} - BYTE_OF.keys():
        raise GalleryError(f"{path} is not a whole byte-level vocabulary. Fetch it again.")
    tokens = sorted(ids, key=ids.__getitem__)
    return Whisper(config, [bytes(map(BYTE_OF.__getitem__, text)) for text in tokens])


def convert_whisper(checkpoint: Path, output: Path, on_progress: OnProgress) -> None:
    refuse_existing(output)
    model = read_whisper(checkpoint)
    tensors = _match_tensors(model.config, checkpoint)
    sizes = (math.prod(one.slot.shape) * DTYPES[_dtype(one.slot)].itemsize for one in tensors)
    require_free_space(output.parent, sum(sizes))

    with tempfile.TemporaryDirectory(prefix=".import-", dir=output.parent) as scratch:
        finished = Path(scratch, "whisper.partial")
        with finished.open("wb") as file:
            filters = mel_filters(model.config.num_mel_bins)
            file.write(_integers(*model.config.header, *filters.shape) + filters.tobytes())
            file.write(_integers(len(model.tokens)))
            file.writelines(_integers(len(token)) + token for token in model.tokens)
            for done, tensor in enumerate(tensors, start=1):
                _write_tensor(file, tensor)
                on_progress(Progress("converting", done, len(tensors), "tensors"))
        refuse_existing(output)
        publish(finished, output)


def mel_filters(num_bands: int) -> NDArray[np.float32]:
    """Triangles of equal area on Slaney's scale. Newer checkpoints no longer come with them."""
    # The scale is linear up to 1 kHz, which is 15 mels, and then takes 27 mels to grow 6.4 times.
    mels = np.linspace(0, 15 + 27 * math.log(TOP_HERTZ / 1000, 6.4), num_bands + 2)
    edges = np.where(mels < 15, 1000 * mels / 15, 1000 * 6.4 ** ((mels - 15) / 27))
    hertz = np.linspace(0, TOP_HERTZ, FREQUENCY_BINS)
    bands = [edges[first : first + 3] for first in range(num_bands)]
    return np.array([np.interp(hertz, band, [0, 2 / np.ptp(band), 0]) for band in bands], "<f4")


def _match_tensors(config: WhisperConfig, checkpoint: Path) -> list[Tensor]:
    stored = list_tensors(checkpoint)
    tensors = []
    for spec in _tensor_specs(config):
        found = stored.get(spec.source_name)
        if found is None or found.shape != spec.shape:
            raise GalleryError(
                f"config.json calls for the tensor {spec.source_name} of shape {spec.shape}, which "
                "the checkpoint lacks. Fetch both from the same model."
            )
        tensors.append(Tensor(spec, found))
    return tensors


def _tensor_specs(config: WhisperConfig) -> Iterator[TensorSpec]:
    """whisper.cpp knows tensors by the names in OpenAI's own code."""
    width = config.d_model
    for name, inputs in (("conv1", config.num_mel_bins), ("conv2", width)):
        yield from _module(f"encoder.{name}", f"encoder.{name}", (width, inputs, 3))
    table = (config.vocab_size, width)
    yield TensorSpec("model.decoder.embed_tokens.weight", "decoder.token_embedding.weight", table)
    for half, positions, layers, last_norm in (
        ("encoder", config.max_source_positions, config.encoder_layers, "ln_post"),
        ("decoder", config.max_target_positions, config.decoder_layers, "ln"),
    ):
        source = f"model.{half}.embed_positions.weight"
        yield TensorSpec(source, f"{half}.positional_embedding", (positions, width))
        yield from _module(f"{half}.layer_norm", f"{half}.{last_norm}", (width,))
        for layer in range(layers):
            for theirs, ours, shape in _layer(width, attends_to_audio=half == "decoder"):
                yield from _module(
                    f"{half}.layers.{layer}.{theirs}", f"{half}.blocks.{layer}.{ours}", shape
                )


def _layer(width: int, attends_to_audio: bool) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    attentions = {"self_attn": "attn"} | (
        {"encoder_attn": "cross_attn"} if attends_to_audio else {}
    )
    for theirs, ours in attentions.items():
        yield f"{theirs}_layer_norm", f"{ours}_ln", (width,)
        for short, long in (("q", "query"), ("k", "key"), ("v", "value"), ("out", "out")):
            yield f"{theirs}.{short}_proj", f"{ours}.{long}", (width, width)
    yield "final_layer_norm", "mlp_ln", (width,)
    yield "fc1", "mlp.0", (4 * width, width)
    yield "fc2", "mlp.2", (width, 4 * width)


def _module(source: str, name: str, shape: tuple[int, ...]) -> Iterator[TensorSpec]:
    yield TensorSpec(f"model.{source}.weight", f"{name}.weight", shape)
    if not name.endswith(".key"):
        yield TensorSpec(f"model.{source}.bias", f"{name}.bias", shape[:1])


def _dtype(spec: TensorSpec) -> str:
    """whisper.cpp adds these to its activations, which are 32 bits wide."""
    return "F32" if len(spec.shape) == 1 or "positional" in spec.gguf_name else "F16"


def _write_tensor(file: BinaryIO, tensor: Tensor) -> None:
    name, dtype = tensor.slot.gguf_name, _dtype(tensor.slot)
    values = tensor.load(dtype)
    if ".conv" in name and values.ndim == 1:
        values = values[:, np.newaxis]
    file.write(_integers(values.ndim, len(name), dtype == "F16", *reversed(values.shape)))
    file.write(name.encode())
    file.write(values.data)


def _integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)
