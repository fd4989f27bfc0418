"""Inspects models without loading them, in one empty worker for each backend."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from functools import partial

from backends.protocol import worker_pb2 as pb
from backends.registry import BackendEntry
from orchestrator.config.catalog import Model
from orchestrator.errors import PodiumError
from orchestrator.pool.worker.client import Worker
from orchestrator.pool.worker.greedy import backends_to_try, try_backends
from orchestrator.pool.worker.launcher import Launcher
from orchestrator.pool.worker.load_options import LoadDefaults, load_request


async def inspect_each(
    launcher: Launcher,
    defaults: LoadDefaults,
    models: Sequence[Model],
    *,
    memory_only: bool,
    budget: Callable[[str], pb.MemoryBudget] | None = None,
) -> AsyncGenerator[pb.ModelFacts | PodiumError]:
    """`memory_only` reads no vocabulary, and asks only the likeliest backend."""
    workers: dict[str, Worker] = {}

    async def ask(request: pb.LoadRequest, backend: BackendEntry) -> pb.ModelFacts:
        worker = workers.get(backend.name)
        if worker is None or worker.process.ended.done():
            worker = workers[backend.name] = await launcher.launch(backend, "inspect")
        return await worker.inspect(request)

    async def outcome(model: Model) -> pb.ModelFacts | PodiumError:
        request = load_request(model, defaults)
        request.memory_only = memory_only
        if budget:
            request.budget.CopyFrom(budget(model.name))
        try:
            backends = backends_to_try(model, None, defaults.external)[: 1 if memory_only else None]
            return await try_backends(model.name, request.model, backends, partial(ask, request))
        except PodiumError as failure:
            return failure

    try:
        for model in models:
            yield await outcome(model)
    finally:
        await asyncio.gather(*(worker.stop() for worker in workers.values()))
