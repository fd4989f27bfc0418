"""A GGUF file's metadata, and what is wrong with a file that has none."""

import ctypes
import os
import re
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from backends.llama import native
from backends.ollama_only import FileTraits, why_only_ollama
from backends.skeleton.errors import CannotLoad, MissingFile

STRING, ARRAY = 8, 9
NUMBER_TYPES: dict[int, Any] = {
    0: ctypes.c_uint8,
    1: ctypes.c_int8,
    2: ctypes.c_uint16,
    3: ctypes.c_int16,
    4: ctypes.c_uint32,
    5: ctypes.c_int32,
    6: ctypes.c_float,
    7: ctypes.c_bool,
    10: ctypes.c_uint64,
    11: ctypes.c_int64,
    12: ctypes.c_double,
}
LONGEST_ARRAY = 4096  # longer ones are the vocabulary's, which llama.cpp reads itself
SUPPRESS_TOKENS_KEY = "tokenizer.ggml.suppress_tokens"  # wanted at any length

PRE_GGUF_MAGICS = (b"lmgg", b"fmgg", b"tjgg", b"algg")

# llama.cpp keeps no cache for these, whatever their files say.
_ENCODERS = """bert jina-bert-v2 jina-bert-v3 nomic-bert nomic-bert-moe neo-bert eurobert
    modern-bert gemma-embedding gemma-embedding2 t5encoder"""
ENCODERS = frozenset(_ENCODERS.split())


@dataclass(frozen=True)
class GgufHeader:
    metadata: dict[str, Any]
    weights_bytes: int  # 0 if the file holds no tensors
    tensor_names: frozenset[str] = frozenset()
    path: Path = Path()
    vocab_size: int = 0
    main_type: int | None = None  # the ggml type that most bytes have

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture", ""))

    def size(self, key: str, default: Any = 0) -> Any:
        """A hyperparameter, such as `block_count`."""
        return self.metadata.get(f"{self.architecture}.{key}", default)

    @property
    def is_causal(self) -> bool:
        return self.architecture not in ENCODERS and bool(self.size("attention.causal", True))

    @property
    def chat_templates(self) -> dict[str, str]:
        prefix = "tokenizer.chat_template"
        return {
            key.removeprefix(prefix).lstrip(".") or "default": value
            for key, value in self.metadata.items()
            if key.startswith(prefix) and isinstance(value, str)
        }


def read_header(path: Path) -> GgufHeader:
    _check_magic(path)
    file = native.gguf_init_from_file(os.fsencode(path), native.GgufInitParams(no_alloc=True))
    if not file:
        raise CannotLoad(
            f"{path} is damaged or cut short ({native.take_errors()}). Download it again."
        )
    try:
        _check_length(path, file)
        keys = range(native.gguf_get_n_kv(file))
        metadata = {_text(native.gguf_get_key(file, key)): _value(file, key) for key in keys}
        tensors = range(native.gguf_get_n_tensors(file))
        rows = {
            _text(native.gguf_get_tensor_name(file, one)): native.gguf_get_tensor_ne(file, one)[1]
            for one in tensors
        }
        names = frozenset(rows)
        if reason := why_only_ollama(FileTraits(metadata, rows, partial(_text_at, file))):
            raise CannotLoad(f"{path} {reason}")
        main_type = _main_type(file)
        # The first part of a split model may hold metadata alone.
        has_weights = names or metadata.get("split.count", 1) > 1
        tokens = native.gguf_find_key(file, b"tokenizer.ggml.tokens")
        is_listed = tokens >= 0 and native.gguf_get_kv_type(file, tokens) == ARRAY
        vocab_size = native.gguf_get_arr_n(file, tokens) if is_listed else 0
    finally:
        native.gguf_free(file)
    parts = model_parts(path)
    weights_bytes = sum(part.stat().st_size for part in parts if has_weights)
    if not names and len(parts) > 1 and path == parts[0]:
        main_type = read_header(parts[1]).main_type
    return GgufHeader(metadata, weights_bytes, names, path, vocab_size, main_type)


def _main_type(file: int) -> int | None:
    sizes: Counter[int] = Counter()
    for tensor in range(native.gguf_get_n_tensors(file)):
        sizes[native.gguf_get_tensor_type(file, tensor)] += native.gguf_get_tensor_size(
            file, tensor
        )
    return max(sizes, key=sizes.__getitem__, default=None)


def _check_magic(path: Path) -> None:
    if path.is_dir():
        raise CannotLoad(f"{path} is a folder, and this backend reads a GGUF file.")
    if not path.is_file():
        raise MissingFile(
            f"There is no file {path}. Put it in the models folder, or correct parameters.model."
        )
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise CannotLoad(f"{path} cannot be read: {error.strerror}.") from error
    if not start.startswith(b"GGUF"):
        raise CannotLoad(f"{path} is {_describe_impostor(start)}")


def _describe_impostor(start: bytes) -> str:
    if not start:
        return "empty. Download it again."
    if start.lstrip().startswith(b"<"):
        return "a web page, not a model. Download it again from the file's direct link."
    if start.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the model itself. Run `git lfs pull` in its repository."
    if start.startswith(PRE_GGUF_MAGICS):
        return (
            "in the GGML format that GGUF replaced in 2023, which llama.cpp no longer reads. "
            "Download a GGUF build of the model."
        )
    return "not a GGUF file. Download a GGUF build of the model."


def _check_length(path: Path, file: int) -> None:
    ends = [
        native.gguf_get_tensor_offset(file, tensor) + native.gguf_get_tensor_size(file, tensor)
        for tensor in range(native.gguf_get_n_tensors(file))
    ]
    needed = native.gguf_get_data_offset(file) + max(ends) if ends else 0
    if (actual := path.stat().st_size) < needed:
        raise CannotLoad(
            f"{path} is cut short: it has {actual:,} of {needed:,} bytes. Download it again."
        )


def model_parts(path: Path) -> list[Path]:
    split = re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", path.name)
    if split is None:
        return [path]
    stem, count = split.groups()
    parts = [path.with_name(f"{stem}-{n + 1:05}-of-{count}.gguf") for n in range(int(count))]
    if missing := [part for part in parts if not part.is_file()]:
        raise MissingFile(f"There is no file {missing[0]}. Download every part of the model.")
    return parts


def _value(file: int, key: int) -> Any:
    kind = native.gguf_get_kv_type(file, key)
    if kind == STRING:
        return _text(native.gguf_get_val_str(file, key))
    if kind != ARRAY:
        return NUMBER_TYPES[kind].from_address(native.gguf_get_val_data(file, key)).value
    element = NUMBER_TYPES.get(native.gguf_get_arr_type(file, key))
    count = native.gguf_get_arr_n(file, key)
    is_wanted = _text(native.gguf_get_key(file, key)) == SUPPRESS_TOKENS_KEY
    if element is None or not count or (count > LONGEST_ARRAY and not is_wanted):
        return []
    return list((element * count).from_address(native.gguf_get_arr_data(file, key)))


def _text_at(file: int, name: str, index: int) -> str | None:
    key = native.gguf_find_key(file, name.encode())
    is_array = key >= 0 and native.gguf_get_kv_type(file, key) == ARRAY
    if not (is_array and native.gguf_get_arr_type(file, key) == STRING):
        return None
    is_there = index < native.gguf_get_arr_n(file, key)
    return _text(native.gguf_get_arr_str(file, key, index)) if is_there else None


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")
