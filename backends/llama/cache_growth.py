"""Enlarges a context when its requests need more cells or slots than it has."""

import logging
import time
from dataclasses import replace

from backends.llama.context import Context
from backends.llama.memory.sizing import ContextSizes, ample_cache_tokens
from backends.llama.params import ContextShape
from backends.machine import available_memory
from backends.protocol import worker_pb2 as pb
from backends.protocol.memory import combined, ram_bytes
from backends.skeleton.errors import OutOfMemory
from backends.skeleton.grants import Grants
from backends.skeleton.heartbeat import heartbeat
from backends.text.batching.cache import PrefixCache

log = logging.getLogger(__name__)

CELL_STEP = 256  # llama.cpp's own padding
HEADROOM = 1.125
RETRY_SECONDS = 5  # after a refusal, for growth that no request depends on
CHECKPOINT_STEP_BYTES = 16 * 2**20


class CacheGrowth:
    def __init__(
        self,
        context: Context,
        sizes: ContextSizes,
        grants: Grants | None = None,
        draft: pb.MemoryEstimate | None = None,
    ) -> None:
        """`draft` is the memory of a draft model, which does not grow."""
        self._draft = draft or pb.MemoryEstimate()
        self.memory = combined(sizes.memory, self._draft)
        self._context, self._sizes = context, sizes
        self._grants = grants or Grants()
        self._longest_request = 0
        self._refused_at = -float(RETRY_SECONDS)

    def offer(self, cache: PrefixCache, running: int, kept: int, num_slots: int) -> bool:
        """Grows if there is memory to spare. Returns whether anything changed.

        Requests need `running` cells, and `kept` would spare finished conversations as well.
        """
        shape, most = self._context.shape, self._sizes.memory.cache_tokens
        wanted = min(most, max(running, min(kept, ample_cache_tokens(self._longest_request))))
        num_cells = shape.num_cells
        if wanted > num_cells:
            num_cells = self._round_up(max(2 * num_cells, int(wanted * HEADROOM)))
        if num_slots > shape.num_slots:
            num_slots = max(num_slots, min(2 * shape.num_slots, self._sizes.parallel))
        larger = replace(shape, num_cells=num_cells, num_slots=max(num_slots, shape.num_slots))
        if larger == shape or time.monotonic() < self._refused_at + RETRY_SECONDS:
            return False
        try:
            self._resize(cache, larger, required=False)
        except OutOfMemory:
            self._refused_at = time.monotonic()
        return True

    def require(self, cache: PrefixCache, num_tokens: int, *, alone: bool, serial: int = 0) -> None:
        """Room for one request, for which other models may go. If `alone`, further slots go too."""
        self._longest_request = max(self._longest_request, num_tokens)
        if num_tokens > cache.capacity:
            self.offer(cache, num_tokens, num_tokens, 0)
        if num_tokens > cache.capacity:
            # The load made sure of the context size, and of no more.
            num_cells = min(self._round_up(int(num_tokens * HEADROOM)), self._sizes.context_size)
            num_slots = self._sizes.num_slots if alone else cache.num_slots
            shape = replace(self._context.shape, num_cells=num_cells, num_slots=num_slots)
            self._resize(cache, shape, required=True, serial=serial)

    def reserve_checkpoints(self, wanted_bytes: int) -> int:
        """Returns how much main memory saved states may take."""
        held = self.memory.checkpoint_bytes
        if wanted_bytes > held and time.monotonic() >= self._refused_at + RETRY_SECONDS:
            step = max(CHECKPOINT_STEP_BYTES, held // 4)
            larger = self._estimate(self._context.shape)
            larger.checkpoint_bytes = min(wanted_bytes + step, self._sizes.checkpoint_bytes)
            if self._grants.ask(self.memory, larger, required=False):
                self._refused_at = time.monotonic()
            else:
                self.memory = larger
        return self.memory.checkpoint_bytes

    def _resize(
        self, cache: PrefixCache, shape: ContextShape, *, required: bool, serial: int = 0
    ) -> None:
        context, started = self._context, time.monotonic()
        with heartbeat(context.note_progress):
            larger = self._estimate(shape)
            if refusal := self._grants.ask(self.memory, larger, required=required, serial=serial):
                raise OutOfMemory(f"The cache cannot grow to {shape.num_cells:,} tokens. {refusal}")
            if shape.num_slots < cache.num_slots:
                cache.evict_idle()
            growth = ram_bytes(larger) - ram_bytes(self.memory)
            is_kept = context.resize(shape, spare_ram=available_memory() - growth)
        cache.resize(context.shape.num_cells, is_kept=is_kept)
        if context.shape != shape:
            raise OutOfMemory(
                f"The cache cannot grow to {shape.num_cells:,} tokens: another program has taken "
                "the memory. Stop it, or send a shorter conversation."
            )
        self.memory = larger
        size = f"{shape.num_cells} tokens and {shape.num_slots} slots"
        log.info("The cache grew to %s in %.2f s", size, time.monotonic() - started)

    def _estimate(self, shape: ContextShape) -> pb.MemoryEstimate:
        assert self._sizes.measure is not None
        memory = combined(self._sizes.measure(shape), self._draft)
        memory.checkpoint_bytes = self.memory.checkpoint_bytes
        return memory

    def _round_up(self, num_cells: int) -> int:
        return min(num_cells + -num_cells % CELL_STEP, self._sizes.memory.cache_tokens)
