"""Hands one request's blocks and checkpoints to the writer, one at a time, as they are computed."""

from weakref import WeakSet

from backends.text.batching.cache import Slot, StateCheckpoint, common_prefix
from backends.text.generation import Generation
from backends.text.media.stand_ins import whole_tiles
from backends.text.prompt_cache.chain import BLOCK_TOKENS, Chain, block_start
from backends.text.prompt_cache.lookup import StoredPrefix
from backends.text.prompt_cache.memory import BlockMemory
from backends.text.prompt_cache.writer import Use, Writer


class Saving:
    """It may outlast the request, and gives up if the slot is used for another conversation."""

    def __init__(
        self,
        generation: Generation,
        slot: Slot,
        stored: StoredPrefix,
        memory: BlockMemory,
        writer: Writer,
        on_disk: WeakSet[StateCheckpoint],
    ) -> None:
        self.slot = slot
        self.num_saved = stored.num_common
        self.is_final = False  # the request is over, and `_end` will not grow
        self._generation, self._memory, self._writer = generation, memory, writer
        self._on_disk = on_disk
        self._chain, self._found_at = stored.chain, stored.found_at
        self._end = len(stored.chain)
        self._checkpoints_seen: set[int] = set()
        self._use = Use()
        # A block that it leaves midway is another prompt's, and this one will write its own.
        num_used = None if stored.num_common == self._end else stored.num_common // BLOCK_TOKENS
        writer.touch(self._use, [*stored.blocks[:num_used], *filter(None, [stored.checkpoint])])

    @property
    def has_failed(self) -> bool:
        return self._use.has_failed

    def finish(self, with_reply: Chain | None) -> None:
        """The request is over. Call this before its slot can go to another."""
        self.is_final = True
        self._chain = with_reply or self._chain
        self._end = min(len(self._chain), common_prefix(self.slot.tokens, self._generation.tokens))
        has_reply = self._generation.num_prompt_tokens < self._end == len(self.slot.tokens)
        if has_reply and self._memory.needs_checkpoints and self._writer.has_room:
            state = self._memory.save(self.slot.id, partial=True)
            self._writer.write(self._use, self._chain.checkpoint(self._end), b"", state)

    def advance(self) -> bool:
        """Hands over one entry. False if there is none for now."""
        return not self.slot.is_loading and (self._save_checkpoint() or self._save_block())

    def _save_block(self) -> bool:
        start = block_start(self.num_saved)
        end = min(start + BLOCK_TOKENS, self._end)
        if end <= self.num_saved or not self._holds(end):
            return False
        entry = self._chain.block(start, end)
        if self._writer.has_written(entry, since=self._found_at):
            self._writer.touch(self._use, [entry])
        else:
            # A tile lies in the block where it ends, whose name alone stands for all of it.
            first, last = (whole_tiles(self.slot.tokens, length) for length in (start, end))
            slot = self.slot
            block = self._memory.save_block(slot.id, slot.position(first), slot.position(last))
            self._writer.write(self._use, entry, self._chain.packed(start, end), block)
        self.num_saved = end
        return True

    def _save_checkpoint(self) -> bool:
        """These lie in main memory already, so nothing is copied."""
        for checkpoint in self.slot.checkpoints:
            length = checkpoint.length
            if length not in self._checkpoints_seen and length <= self.num_saved:
                self._checkpoints_seen.add(length)
                if not self._holds(length):
                    continue
                entry = self._chain.checkpoint(length)
                if checkpoint in self._on_disk:
                    self._writer.keep(self._use, entry, checkpoint.state)
                else:
                    self._on_disk.add(checkpoint)
                    self._writer.write(self._use, entry, b"", checkpoint.state)
                return True
        return False

    def _holds(self, length: int) -> bool:
        held, wanted = self.slot.tokens, self._generation.tokens
        return len(held) >= length and held[:length] == wanted[:length]
