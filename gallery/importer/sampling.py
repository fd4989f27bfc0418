"""generation_config.json's sampling, under the keys that llama.cpp's converter gives it."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gguf import GGUFValueType, GGUFWriter
from pydantic import RootModel

from gallery.documents import read_json

log = logging.getLogger(__name__)

FLOAT, INTEGER = GGUFValueType.FLOAT32, GGUFValueType.INT32
KEYS = {
    "temperature": ("temp", FLOAT),
    "top_k": ("top_k", INTEGER),
    "top_p": ("top_p", FLOAT),
    "min_p": ("min_p", FLOAT),
    "repetition_penalty": ("penalty_repeat", FLOAT),
}


class _Settings(RootModel[dict[str, Any]]):
    root: dict[str, Any] = {}


@dataclass(frozen=True)
class Sampling:
    numbers: dict[str, float]
    suppress_tokens: list[int]

    def describe(self, writer: GGUFWriter) -> None:
        for name, value in self.numbers.items():
            key, kind = KEYS[name]
            writer.add_key_value(f"general.sampling.{key}", value, kind)
        if self.suppress_tokens:
            writer.add_array("tokenizer.ggml.suppress_tokens", self.suppress_tokens)


def read_sampling(folder: Path, vocab_size: int) -> Sampling:
    """A recommendation that makes no sense is no reason to refuse the model."""
    settings = read_json(_Settings, folder / "generation_config.json").root
    numbers = {}
    for name, (_, kind) in KEYS.items():
        value: Any = settings.get(name)
        if type(value) in ((int,) if kind == INTEGER else (int, float)) and -1 <= value < 2**31:
            numbers[name] = value
        elif value is not None:
            log.warning(f"generation_config.json's {name} is left out: it cannot be {value!r}.")
    listed = settings.get("suppress_tokens") or []
    listed = listed if isinstance(listed, list) else [listed]
    tokens = [token for token in listed if type(token) is int and 0 <= token < vocab_size]
    if len(tokens) < len(listed):
        log.warning("Some of suppress_tokens are left out: the model has no such ids.")
    return Sampling(numbers, tokens)
