"""What the prompt cache needs of an engine's KV cache."""

from typing import Protocol

from backends.text.batching.cache import State


class BlockMemory(Protocol):
    """A block is the cells of a range of positions, less all that a checkpoint holds."""

    needs_checkpoints: bool

    def save(self, slot: int, *, partial: bool) -> State: ...

    def save_block(self, slot: int, start: int, end: int) -> State: ...

    def restore_block(self, slot: int, block: State, start: int, end: int) -> bool:
        """Adds that range of it to the slot. The whole block takes free cells meanwhile."""
