"""Names the entries of a prompt. A name stands for the model and for every token up to its end."""

import hashlib
import zlib
from array import array
from collections.abc import Sequence
from dataclasses import dataclass

BLOCK_TOKENS = 256
MARK_TOKENS = 32
TOKEN_BYTES = 4
BLOCK_SUFFIX, CHECKPOINT_SUFFIX = ".kv", ".state"


@dataclass(frozen=True)
class CacheEntry:
    """A block or a checkpoint. Those that follow the same whole blocks share a directory."""

    directory: str
    name: str
    start: int  # of its block

    @property
    def path(self) -> str:
        return f"{self.directory}/{self.name}"


class Chain:
    def __init__(self, identity: bytes, tokens: Sequence[int]) -> None:
        self._tokens = array("I", tokens)
        self._directories = [_digest(identity)]
        for start in range(0, len(tokens) - BLOCK_TOKENS + 1, BLOCK_TOKENS):
            packed = self.packed(start, start + BLOCK_TOKENS)
            self._directories.append(_digest(self._directories[-1].encode() + packed))

    def __len__(self) -> int:
        return len(self._tokens)

    def packed(self, start: int, end: int) -> bytes:
        return self._tokens[start:end].tobytes()

    def directory(self, start: int) -> str:
        return self._directories[start // BLOCK_TOKENS]

    def block(self, start: int, end: int) -> CacheEntry:
        directory = self.directory(start)
        return CacheEntry(directory, block_name(directory, self.packed(start, end)), start)

    def checkpoint(self, length: int) -> CacheEntry:
        start = block_start(length - 1)
        directory = self.directory(start)
        digest = _digest(directory.encode() + self.packed(start, length))
        return CacheEntry(directory, f"{length}-{digest}{CHECKPOINT_SUFFIX}", start)


def block_start(position: int) -> int:
    return position - position % BLOCK_TOKENS


def block_name(directory: str, packed: bytes) -> str:
    """Blocks that start alike have names that start alike, so a listing shows the nearest."""
    step = MARK_TOKENS * TOKEN_BYTES
    marks = (zlib.crc32(packed[:end]) % 2**16 for end in range(step, len(packed) + 1, step))
    digest = _digest(directory.encode() + packed)
    return f"{''.join(f'{mark:04x}' for mark in marks)}-{digest}{BLOCK_SUFFIX}"


def _digest(data: bytes) -> str:
    # Clients choose the tokens, so they must not be able to make two prompts collide.
    return hashlib.blake2b(data, digest_size=16).hexdigest()
