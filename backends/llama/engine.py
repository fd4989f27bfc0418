"""One step of continuous batching: plan, decode, commit."""

import time
from collections.abc import Callable, Sequence
from itertools import islice

from backends.llama.cache_growth import CacheGrowth
from backends.llama.context import Context
from backends.llama.memory.sizing import ContextSizes
from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import WorkerError
from backends.text.batching.cache import PrefixCache, PrefixMatch, Slot
from backends.text.batching.checkpoints import CheckpointCache
from backends.text.batching.costs import StepCost
from backends.text.batching.scheduler import Chunk, Scheduler
from backends.text.batching.speculation import Speculator, advance
from backends.text.generation import Generation
from backends.text.media.encoder import TileEncoder
from backends.text.prompt_cache.disk_cache import DiskCache


class LlamaEngine:
    def __init__(
        self,
        context: Context,
        sizes: ContextSizes,
        cost: StepCost,
        speculator: Speculator | None,
        growth: CacheGrowth | None = None,
        boundaries: Callable[[Sequence[int], int], list[int]] = lambda prompt, start: [],
        disk: DiskCache | None = None,
        encoder: TileEncoder | None = None,
    ) -> None:
        self._context, self._disk, self._encoder = context, disk, encoder
        self._growth = growth = growth or CacheGrowth(context, sizes)
        capacity, budget = context.shape.num_cells, sizes.checkpoint_bytes
        self._cache = (
            CheckpointCache(context, capacity, budget, boundaries, growth.reserve_checkpoints)
            if context.needs_checkpoints
            else PrefixCache(context, capacity)
        )
        self._scheduler = Scheduler(
            self._cache,
            sizes.parallel,
            sizes.batch_tokens,
            cost.tokens_in_a_pause,
            growth,
            self._on_admit,
            cost,
            # A model with checkpoints reads what follows the last one in the same step anyway.
            last_token_alone=bool(disk) and not context.needs_checkpoints,
        )
        self._speculator = speculator
        self._num_drafted = self._num_wrong = 0
        self._spent_seconds = 0.0  # on the text model, in the last step

    def add(self, generation: Generation) -> None:
        self._scheduler.waiting.append(generation)

    def has_work(self) -> bool:
        if self._scheduler.running or self._scheduler.waiting:
            return True
        return any(part.has_work() for part in (self._disk, self._encoder) if part)

    def best_match(self, tokens: list[int]) -> PrefixMatch:
        return self._cache.best_match(tokens)

    def step(self) -> list[Generation]:
        if self._disk:
            self._disk.step(self._cache, list(self._scheduler.running))
        failed = self._encode(self._encoder) if self._encoder else []
        chunks = self._plan()
        refused, self._scheduler.refused = self._scheduler.refused, []
        started = time.monotonic()
        advanced = self._run(chunks) if chunks else []
        self._spent_seconds = time.monotonic() - started if chunks else 0
        return failed + refused + advanced

    def _encode(self, encoder: TileEncoder) -> list[Generation]:
        running = {one: len(slot.tokens) for one, slot in self._scheduler.running.items()}
        return encoder.step(running, self._scheduler.waiting, self._spent_seconds)

    def _on_admit(
        self, generation: Generation, slot: Slot, match: PrefixMatch, since: float
    ) -> None:
        generation.timing.note_start(since, generation.num_cached_tokens or 0, match.num_common)
        if self._disk:
            self._disk.admit(generation, slot)

    def _run(self, chunks: list[Chunk]) -> list[Generation]:
        try:
            rows = iter(self._context.decode(chunks))
        except WorkerError as error:
            self._scheduler.abandon(chunks)
            for chunk in chunks:
                chunk.generation.outcome = error
            return [chunk.generation for chunk in chunks]
        for chunk in chunks:
            num_wrong = advance(chunk, list(islice(rows, chunk.num_logits)))
            self._scheduler.commit(chunk, num_wrong)
            num_drafted = max(0, chunk.num_logits - 1)
            chunk.generation.timing.note_read(len(chunk.slot.tokens))
            chunk.generation.timing.note_draft(num_drafted, num_wrong)
            self._num_drafted += num_drafted
            self._num_wrong += num_wrong
            if num_wrong and not chunk.slot.tokens:
                self._speculator = None  # this cache cannot be cut back, and had to be emptied
        return [chunk.generation for chunk in chunks if chunk.num_logits]

    def status(self) -> pb.StatusReply:
        num_wrong = self._num_wrong  # read first, as the compute thread adds to it last
        return pb.StatusReply(
            progress=self._context.num_operations,
            running=len(self._scheduler.running),
            waiting=len(self._scheduler.waiting),
            cached_tokens=self._cache.num_used,
            drafted_tokens=self._num_drafted,
            accepted_draft_tokens=self._num_drafted - num_wrong,
            memory=self._growth.memory,
        )

    def check_integrity(self) -> None:
        self._scheduler.check_integrity()

    def _plan(self) -> list[Chunk]:
        chunks = self._scheduler.plan()
        for generation in self._scheduler.waiting:
            generation.timing.has_turn = False
        if not chunks or self._speculator is None:
            return chunks
        return self._speculator.extend(chunks, self._scheduler.spare_room(chunks))
