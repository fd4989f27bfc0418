"""Caches the facts of models that are not loaded, until their YAML or their files change."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from pathlib import Path

from backends.protocol import worker_pb2 as pb
from orchestrator.config.catalog import Model
from orchestrator.errors import PodiumError
from orchestrator.pool.replica import WorkerSpec

Inspect = Callable[[Sequence[Model]], AsyncGenerator[pb.ModelFacts | PodiumError]]

# Enough for a folder of GGUF files, and still no wait that a person would notice.
WAIT_SECONDS = 0.4


class FactsCache:
    def __init__(self, spec_of: Callable[[Model], WorkerSpec], inspect: Inspect) -> None:
        self._spec_of = spec_of
        self._inspect = inspect
        self._known: dict[str, tuple[WorkerSpec, pb.ModelFacts | None]] = {}
        self._running: asyncio.Task[None] | None = None

    def note(self, spec: WorkerSpec, facts: pb.ModelFacts | None) -> None:
        self._known[spec.name] = spec, facts

    async def facts(
        self, models: Sequence[Model], wait_seconds: float | None = WAIT_SECONDS
    ) -> list[pb.ModelFacts | None]:
        """None for one that cannot be inspected, or has not been yet."""
        specs = [self._spec_of(model) for model in models]
        if wait_seconds is None and self._running and not all(map(self._knows, specs)):
            await asyncio.wait([self._running])
        new = [
            model
            for model, spec in zip(models, specs, strict=True)
            # Inspecting a model that is not on disk would download it.
            if not (self._knows(spec) or model.config.worker) and Path(model.location).is_absolute()
        ]
        if new and (self._running is None or self._running.done()):
            self._running = asyncio.create_task(self._inspect_new(new))
            await asyncio.wait([self._running], timeout=wait_seconds)
        return [self._known[spec.name][1] if self._knows(spec) else None for spec in specs]

    async def close(self) -> None:
        if self._running:
            self._running.cancel()
            await asyncio.wait([self._running])

    def _knows(self, spec: WorkerSpec) -> bool:
        return spec.name in self._known and self._known[spec.name][0] == spec

    async def _inspect_new(self, models: list[Model]) -> None:
        # Folders come last, as their engines take seconds to start.
        models.sort(key=lambda model: Path(model.location).is_dir())
        specs = [self._spec_of(model) for model in models]
        async with aclosing(self._inspect(models)) as outcomes:
            for spec in specs:
                outcome = await anext(outcomes)
                self.note(spec, None if isinstance(outcome, PodiumError) else outcome)
