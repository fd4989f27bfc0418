"""Reads a whisper.cpp file's header, and checks that the file is whole. Reads no weights."""

import math
import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from backends.skeleton.errors import CannotLoad, MissingFile

MAGIC = 0x67676D6C
AUDIO_POSITIONS = 1500
ENGLISH_VOCABULARY = 51864
MAX_RANK = 4
WAY_OUT = "Set parameters.model to a whisper.cpp model, such as ggml-base.bin."


@dataclass(frozen=True)
class WhisperHeader:
    file_bytes: int
    vocabulary_size: int
    width: int
    text_positions: int
    decoder_layers: int

    @property
    def english_only(self) -> bool:
        return self.vocabulary_size == ENGLISH_VOCABULARY

    @property
    def working_bytes(self) -> int:
        """The caches, the logits of a whole window, and some 30 copies of the encoder's state."""
        positions = 3 * self.text_positions + AUDIO_POSITIONS
        caches = 2 * 2 * self.decoder_layers * positions * self.width
        logits = 4 * self.text_positions * self.vocabulary_size
        return caches + logits + 30 * 4 * AUDIO_POSITIONS * self.width


def read_header(model: str) -> WhisperHeader:
    path = Path(model)
    if not path.is_file():
        raise MissingFile(f"There is no file {model}. {WAY_OUT}")
    with path.open("rb") as file:
        try:
            return _walk(file, path.stat().st_size)
        except (struct.error, ValueError, OSError, OverflowError):
            raise CannotLoad(f"{model} is cut short or damaged. Fetch it again.") from None


def _walk(file: BinaryIO, file_bytes: int) -> WhisperHeader:
    start = file.read(12).ljust(12, b"\0")
    magic, vocabulary_size, audio_positions = struct.unpack("<3I", start)
    if (magic, audio_positions) != (MAGIC, AUDIO_POSITIONS):
        raise CannotLoad(f"{file.name} is not a Whisper model in ggml's format. {WAY_OUT}")
    width, _, encoder_layers, text_positions, _, _, decoder_layers, _, _ = _integers(file, 9)
    file.seek(4 * math.prod(_integers(file, 2)), os.SEEK_CUR)  # the mel filters
    for _ in range(*_integers(file, 1)):
        file.seek(_integers(file, 1)[0], os.SEEK_CUR)  # a token
    # whisper.cpp itself takes a file with no tensors, or half of its last one, for a model.
    for _ in range(11 + 15 * encoder_layers + 24 * decoder_layers):
        _skip_tensor(file)
    if file.tell() != file_bytes:
        raise ValueError("the tensors do not end with the file")
    return WhisperHeader(file_bytes, vocabulary_size, width, text_positions, decoder_layers)


def _skip_tensor(file: BinaryIO) -> None:
    rank, name_bytes, kind = _integers(file, 3)
    if not 0 < rank <= MAX_RANK:
        raise ValueError("not a tensor")
    block_values, block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType(kind)]
    values = math.prod(_integers(file, rank))
    file.seek(name_bytes + values // block_values * block_bytes, os.SEEK_CUR)


def _integers(file: BinaryIO, count: int) -> tuple[int, ...]:
    return struct.unpack(f"<{count}I", file.read(4 * count))
