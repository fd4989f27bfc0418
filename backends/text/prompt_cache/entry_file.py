"""An entry's file: a checksum, a count of tokens, the tokens, and the engine's state."""

import os
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np
import xxhash

from backends.text.batching.cache import State
from backends.text.prompt_cache.chain import BLOCK_TOKENS, TOKEN_BYTES

HEADER = struct.Struct("<16sI")


class DamagedEntry(Exception):
    pass


def entry_bytes(tokens: bytes, state: State) -> int:
    return HEADER.size + len(tokens) + len(state)


def write_entry(file: BinaryIO, name: str, tokens: bytes, state: State) -> None:
    file.write(HEADER.pack(_checksum(name, tokens, state), len(tokens) // TOKEN_BYTES) + tokens)
    file.write(state.data)


def read_tokens(path: Path) -> bytes:
    """Only `read_entry` checks them against the checksum."""
    with path.open("rb") as file:
        return _read_head(file)[1]


def read_entry(path: Path) -> tuple[int, State]:
    """The number of its tokens, and its state."""
    with path.open("rb") as file:
        checksum, tokens = _read_head(file)
        state = np.empty(os.fstat(file.fileno()).st_size - file.tell(), np.uint8)
        file.readinto(state.data)
    if checksum != _checksum(path.name, tokens, state):
        raise DamagedEntry
    return len(tokens) // TOKEN_BYTES, state


def _read_head(file: BinaryIO) -> tuple[bytes, bytes]:
    head = file.read(HEADER.size)
    if len(head) < HEADER.size:
        raise DamagedEntry
    checksum, num_tokens = HEADER.unpack(head)
    if num_tokens > BLOCK_TOKENS:
        raise DamagedEntry
    return checksum, file.read(num_tokens * TOKEN_BYTES)


def _checksum(name: str, tokens: bytes, state: State) -> bytes:
    """It covers the name, so that one entry cannot pass for another, and where the tokens end."""
    checksum = xxhash.xxh3_128(name.encode() + tokens, seed=len(tokens))
    checksum.update(state.data)
    return checksum.digest()
