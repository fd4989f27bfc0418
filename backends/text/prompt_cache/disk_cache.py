"""Ties the folder to an engine: what is loaded and saved, and how much time that may take."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakKeyDictionary, WeakSet

from backends.protocol import worker_pb2 as pb
from backends.text.batching.cache import PrefixCache, PrefixMatch, Slot, StateCheckpoint
from backends.text.generation import Generation
from backends.text.media.stand_ins import whole_tiles
from backends.text.prompt_cache.chain import CacheEntry, Chain
from backends.text.prompt_cache.entry_file import DamagedEntry
from backends.text.prompt_cache.faults import Faults
from backends.text.prompt_cache.folder import CacheFolder
from backends.text.prompt_cache.loading import Loading
from backends.text.prompt_cache.lookup import StoredPrefix, find_prefix
from backends.text.prompt_cache.memory import BlockMemory
from backends.text.prompt_cache.saving import Saving
from backends.text.prompt_cache.writer import Writer

LEAST_TOKENS = 32  # fewer are not worth a file
LOOKUP_SECONDS = 5
SHARE_WHILE_STREAMING = 0.1  # of the compute thread's time, for saving
SAVING_SECONDS, LOADING_SECONDS = 0.05, 0.02  # in one step, otherwise
PAUSE_SECONDS = 0.005  # a compute thread with nothing else to do waits this long for the disk


class DiskCache:
    """The event loop calls `find`, `prepare` and `flush`, and the compute thread all the rest."""

    def __init__(
        self, settings: pb.PromptCache, folder: CacheFolder, identity: bytes, memory: BlockMemory
    ) -> None:
        """`identity` stands for all that decides the cells' values, apart from the tokens."""
        self._settings, self._folder, self._identity = settings, folder, identity
        self._memory = memory
        self._faults = Faults(folder.path)
        self._writer = None if settings.read_only else Writer(folder, self._faults)
        self._readers = ThreadPoolExecutor(3, "prompt-cache-reader")
        self._found: WeakKeyDictionary[Generation, StoredPrefix] = WeakKeyDictionary()
        self._loadings: dict[Slot, Loading] = {}
        self._savings: dict[Generation, Saving] = {}
        self._on_disk: WeakSet[StateCheckpoint] = WeakSet()
        self._saved_at = time.monotonic()
        self._overdrawn_seconds = 0.0

    async def find(self, prompt: Sequence[int]) -> StoredPrefix | None:
        if len(prompt) < LEAST_TOKENS:
            return None
        finding = asyncio.wrap_future(self._readers.submit(self._find, prompt))
        try:
            return await asyncio.wait_for(finding, LOOKUP_SECONDS)
        except TimeoutError:
            self._faults.note_read_failure("it does not answer")
            return None

    async def prepare(self, generation: Generation) -> None:
        """Before the engine gets it, so that the compute thread never waits for the folder."""
        if stored := await self.find(generation.tokens[: generation.num_prompt_tokens]):
            self._found[generation] = stored

    async def flush(self) -> None:
        while self._savings or (self._writer and not self._writer.is_idle):  # noqa: ASYNC110
            await asyncio.sleep(PAUSE_SECONDS)

    def has_work(self) -> bool:
        return bool(self._savings or self._loadings)

    def admit(self, generation: Generation, slot: Slot) -> None:
        """The slot holds what memory had of the prompt. The disk may have more."""
        self._loadings.pop(slot, None)
        for earlier, saving in list(self._savings.items()):
            if saving.is_final and saving.slot is slot:  # or a slow disk would let them pile up
                del self._savings[earlier]
        if (stored := self._found.get(generation)) is None:
            return
        while stored.damaged:
            self._discard(stored.damaged.pop())
        generation.timing.reading.warnings.extend(self._faults.take())
        if generation in self._savings:  # it was set aside
            self._savings[generation].slot = slot
        elif self._writer:
            self._savings[generation] = Saving(
                generation, slot, stored, self._memory, self._writer, self._on_disk
            )
        if num_to_load(stored, len(slot.tokens)):
            slot.is_loading, slot.planned = True, []
            self._loadings[slot] = Loading(generation, slot, stored, self._folder, self._readers)
        else:
            generation.timing.note_seen(stored.num_seen)

    def step(self, cache: PrefixCache, running: Sequence[Generation]) -> None:
        """Call it before each plan, which may give a finished request's slot to another."""
        active = [generation for generation in running if not generation.over]
        may_wait = len(active) <= len(self._loadings)
        if self._loadings:
            self._load(cache, may_wait=may_wait)
        if self._savings and self._writer:
            self._save(self._writer, is_streaming=any(one.num_draws for one in active))
            if not active:
                self._writer.wait_for_room(PAUSE_SECONDS)
        self._saved_at = time.monotonic()

    def _find(self, prompt: Sequence[int]) -> StoredPrefix:
        chain = Chain(self._identity, prompt)
        stored = find_prefix(self._folder, chain, needs_checkpoint=self._memory.needs_checkpoints)
        stored.length = whole_tiles(prompt, stored.length)
        return stored

    def _load(self, cache: PrefixCache, *, may_wait: bool) -> None:
        until = time.monotonic() + LOADING_SECONDS
        for slot, loading in list(self._loadings.items()):
            if not slot.is_loading:  # its request has lost the slot
                del self._loadings[slot]
            elif not self._advance(loading, cache, until, PAUSE_SECONDS if may_wait else 0):
                del self._loadings[slot]
                self._end_loading(loading, cache)

    def _advance(self, loading: Loading, cache: PrefixCache, until: float, pause: float) -> bool:
        """Whether there is more to load."""
        try:
            while loading.wait(pause):
                if not loading.advance(cache, self._memory):
                    return False
                if time.monotonic() > until:
                    break
        except FileNotFoundError:  # it was evicted meanwhile
            return False
        except OSError as error:
            self._faults.note_read_failure(error.strerror)
            return False
        except DamagedEntry:
            assert loading.entry is not None
            self._discard(loading.entry)
            return False
        return True

    def _end_loading(self, loading: Loading, cache: PrefixCache) -> None:
        generation, slot, stored = loading.generation, loading.slot, loading.stored
        if loading.checkpoint:
            self._on_disk.add(loading.checkpoint)
        awaited = slot.planned  # by requests that wait for a part of this prompt
        cache.end_loading(slot, loading.checkpoint)
        prompt = generation.tokens[: generation.num_prompt_tokens]
        cache.plan_checkpoints(slot, prompt, PrefixMatch(num_common=stored.num_common))
        for length in awaited:
            cache.share(slot, length)
        if loading.entry:  # what follows may be as bad, so it is written anew
            stored.length = 0
            if saving := self._savings.get(generation):
                saving.num_saved = min(saving.num_saved, loading.entry.start)
        else:
            generation.timing.note_seen(stored.num_seen)
        timing = generation.timing
        timing.note_loaded(len(slot.tokens), loading.started_at)
        timing.reading.warnings.extend(self._faults.take())
        generation.num_cached_tokens = timing.reading.memory_tokens + timing.reading.disk_tokens

    def _discard(self, entry: CacheEntry) -> None:
        self._faults.note_damage()
        if self._writer:
            self._writer.remove(entry)

    def _save(self, writer: Writer, *, is_streaming: bool) -> None:
        now = time.monotonic()
        earned = (now - self._saved_at) * SHARE_WHILE_STREAMING - self._overdrawn_seconds
        until = now + (earned if is_streaming else SAVING_SECONDS)
        for generation, saving in list(self._savings.items()):
            if generation.over and not saving.is_final:
                has_reply = self._settings.with_replies and generation.num_reply_tokens
                saving.finish(Chain(self._identity, generation.tokens) if has_reply else None)
            has_more = not saving.has_failed
            while has_more and writer.has_room and time.monotonic() < until:
                has_more = saving.advance()
            if saving.has_failed or (saving.is_final and not has_more):
                del self._savings[generation]
        self._overdrawn_seconds = max(0, time.monotonic() - until) if is_streaming else 0


def num_to_load(stored: StoredPrefix | None, num_in_memory: int) -> int:
    gain = stored.length - num_in_memory if stored else 0
    return gain if gain >= LEAST_TOKENS else 0
