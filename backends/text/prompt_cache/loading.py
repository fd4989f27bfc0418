"""Fills one request's slot from disk, a block at a time, while other requests go on."""

import time
from collections import deque
from concurrent.futures import Executor, Future, wait

from backends.text.batching.cache import PrefixCache, Slot, State, StateCheckpoint
from backends.text.generation import Generation
from backends.text.media.stand_ins import whole_tiles, without_position
from backends.text.prompt_cache.chain import BLOCK_TOKENS, CacheEntry
from backends.text.prompt_cache.entry_file import DamagedEntry, read_entry
from backends.text.prompt_cache.folder import CacheFolder
from backends.text.prompt_cache.lookup import StoredPrefix
from backends.text.prompt_cache.memory import BlockMemory

READ_AHEAD = 3  # entries
PATIENCE_SECONDS = 10  # for one entry


class Loading:
    def __init__(
        self,
        generation: Generation,
        slot: Slot,
        stored: StoredPrefix,
        folder: CacheFolder,
        readers: Executor,
    ) -> None:
        self.generation, self.slot, self.stored = generation, slot, stored
        self._position = len(slot.tokens)
        self.started_at = self._waiting_since = time.monotonic()
        self.checkpoint: StateCheckpoint | None = None
        self._folder, self._readers = folder, readers
        blocks = stored.blocks[self._position // BLOCK_TOKENS : -(-stored.length // BLOCK_TOKENS)]
        self._entries = deque([*blocks, *filter(None, [stored.checkpoint])])
        self._reads: deque[Future[tuple[int, State]]] = deque()
        self._read_ahead()

    @property
    def entry(self) -> CacheEntry | None:
        """The next one, which is the one at fault if `advance` has raised."""
        return self._entries[0] if self._entries else None

    def wait(self, seconds: float) -> bool:
        """Whether the next entry has been read."""
        if wait([self._reads[0]], seconds).done:
            return True
        if time.monotonic() - self._waiting_since > PATIENCE_SECONDS:
            raise TimeoutError(None, "it does not answer")
        return False

    def advance(self, cache: PrefixCache, memory: BlockMemory) -> bool:
        """Takes in the entry that was waited for. False if nothing more can be loaded."""
        slot, entry = self.slot, self._entries[0]
        num_tokens, state = self._reads.popleft().result()
        tokens = self.generation.tokens
        if entry is not self.stored.checkpoint:  # it holds all of a tile that ends in it
            num_tokens += entry.start - whole_tiles(tokens, entry.start)
        # A cache that has grown may have lost its content.
        if len(slot.tokens) != self._position or not cache.make_room(num_tokens):
            return False
        if entry is self.stored.checkpoint:
            self.checkpoint = StateCheckpoint(self._position, state)
        else:
            end = whole_tiles(tokens, min(entry.start + BLOCK_TOKENS, self.stored.length))
            added, first = tokens[self._position : end], slot.position(self._position)
            last = first + len(added) - len(without_position(added))
            if added and not memory.restore_block(slot.id, state, first, last):
                raise DamagedEntry
            cache.extend(slot, added)
            self._position = end
        self._entries.popleft()
        self._waiting_since = time.monotonic()
        self._read_ahead()
        return bool(self._entries)

    def _read_ahead(self) -> None:
        while len(self._reads) < min(READ_AHEAD, len(self._entries)):
            path = self._folder.path_of(self._entries[len(self._reads)])
            self._reads.append(self._readers.submit(read_entry, path))
