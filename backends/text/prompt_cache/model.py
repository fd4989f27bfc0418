"""A text model whose engine has a prefix cache, and maybe a prompt cache on disk."""

from functools import partial
from typing import Protocol

from backends.protocol import worker_pb2 as pb
from backends.skeleton.grants import Grants
from backends.text.batching.cache import PrefixMatch
from backends.text.generation import Generation
from backends.text.loop import Engine
from backends.text.media.prompt import MediaReader
from backends.text.model import TextModel
from backends.text.prompt_cache.disk_cache import DiskCache, num_to_load
from backends.text.vocabulary import Vocabulary


class CachingEngine(Engine, Protocol):
    def best_match(self, tokens: list[int]) -> PrefixMatch:
        """Changes nothing."""


class CachingTextModel(TextModel):
    def __init__(
        self,
        facts: pb.ModelFacts,
        vocabulary: Vocabulary,
        engine: CachingEngine,
        grants: Grants,
        disk: DiskCache | None,
        media: MediaReader | None = None,
    ) -> None:
        super().__init__(facts, vocabulary, engine, grants=grants, media=media)
        self._engine, self._disk = engine, disk

    async def probe_cache(self, request: pb.TokenIds) -> pb.PromptReading:
        tokens = list(request.ids)
        match = await self._loop.call(partial(self._engine.best_match, tokens))
        stored = await self._disk.find(tokens) if self._disk else None
        return pb.PromptReading(
            memory_tokens=match.length,
            disk_tokens=num_to_load(stored, match.length),
            seen_tokens=max(match.length, match.num_common, stored.num_seen if stored else 0),
        )

    async def flush_cache(self) -> None:
        if self._disk:
            await self._disk.flush()

    async def _prepare(self, generation: Generation) -> None:
        if self._disk:
            await self._disk.prepare(generation)
