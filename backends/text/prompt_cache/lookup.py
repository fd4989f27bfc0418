"""Finds how much of a prompt the folder holds. The file names are the only index."""

import heapq
import os
import time
from dataclasses import dataclass, field

from backends.text.batching.cache import common_prefix
from backends.text.prompt_cache.chain import (
    BLOCK_SUFFIX,
    BLOCK_TOKENS,
    CHECKPOINT_SUFFIX,
    TOKEN_BYTES,
    CacheEntry,
    Chain,
    block_name,
)
from backends.text.prompt_cache.entry_file import DamagedEntry, read_tokens
from backends.text.prompt_cache.folder import CacheFolder

MOST_BLOCKS_COMPARED = 8


@dataclass
class StoredPrefix:
    chain: Chain
    found_at: float = field(default_factory=time.monotonic)
    blocks: list[CacheEntry] = field(default_factory=list)  # the last may match only in part
    num_common: int = 0
    num_seen: int = 0  # the same, if only a checkpoint's absence can keep them from being used
    length: int = 0  # how many tokens can be loaded, which leaves the prompt's last one out
    checkpoint: CacheEntry | None = None  # at that length
    damaged: list[CacheEntry] = field(default_factory=list)


def find_prefix(folder: CacheFolder, chain: Chain, *, needs_checkpoint: bool) -> StoredPrefix:
    """Changes nothing."""
    stored = StoredPrefix(chain)
    for start in range(0, len(chain), BLOCK_TOKENS):
        end = min(start + BLOCK_TOKENS, len(chain))
        block = chain.block(start, end)
        if not os.access(folder.path_of(block), os.F_OK):
            _add_nearest(folder, stored, block)
            break
        stored.blocks.append(block)
        stored.num_common = end
    stored.length = min(stored.num_common, len(chain) - 1)
    if needs_checkpoint:
        stored.num_seen = stored.num_common
        stored.length, stored.checkpoint = _last_checkpoint(folder, stored)
    return stored


def _add_nearest(folder: CacheFolder, stored: StoredPrefix, wanted: CacheEntry) -> None:
    """The block that starts most like the wanted one."""
    ours = stored.chain.packed(wanted.start, wanted.start + BLOCK_TOKENS)
    names = _names(folder, wanted.directory, BLOCK_SUFFIX)
    nearest, most, like = None, 0, wanted.name.encode()
    for name in heapq.nlargest(
        MOST_BLOCKS_COMPARED, names, key=lambda name: common_prefix(os.fsencode(name), like)
    ):
        block = CacheEntry(wanted.directory, name, wanted.start)
        try:
            theirs = read_tokens(folder.path_of(block))
        except DamagedEntry:
            theirs = b""
        except OSError:
            continue
        if block_name(block.directory, theirs) != name:
            stored.damaged.append(block)
        elif (num_common := common_prefix(ours, theirs) // TOKEN_BYTES) > most:
            nearest, most = block, num_common
    if nearest:
        stored.blocks.append(nearest)
        stored.num_common += most


def _last_checkpoint(folder: CacheFolder, stored: StoredPrefix) -> tuple[int, CacheEntry | None]:
    for block in reversed(stored.blocks):
        if not (names := set(_names(folder, block.directory, CHECKPOINT_SUFFIX))):
            continue
        numbers = {name.partition("-")[0] for name in names}
        for length in range(min(block.start + BLOCK_TOKENS, stored.length), block.start, -1):
            if str(length) in numbers and (entry := stored.chain.checkpoint(length)).name in names:
                return length, entry
    return 0, None


def _names(folder: CacheFolder, directory: str, suffix: str) -> list[str]:
    try:
        return [name for name in os.listdir(folder.root / directory) if name.endswith(suffix)]  # noqa: PTH208
    except OSError:
        return []
