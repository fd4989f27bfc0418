"""Texts to unit vectors."""

import asyncio
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from backends.protocol import worker_pb2 as pb
from orchestrator.config.catalog import Model
from orchestrator.errors import InvalidRequest
from orchestrator.notice import Notice
from orchestrator.pool.worker.client import Worker
from orchestrator.service.media.notices import truncation_notices, with_model_notices
from orchestrator.service.service import Service
from orchestrator.service.tasks import EMBED

FLOAT_BYTES = 4


@dataclass(frozen=True)
class Embeddings:
    vectors: list[bytes]  # little-endian float32, in the order of the texts
    prompt_tokens: int
    notices: list[Notice]


async def embed(
    service: Service,
    name: str,
    texts: Sequence[str],
    dimensions: int | None,
    notices: list[Notice],
    *,
    truncate: bool = False,
) -> Embeddings:
    request = pb.EmbedRequest(texts=texts, dimensions=dimensions or 0, truncate=truncate)

    async def work(model: Model, worker: Worker) -> tuple[pb.EmbedReply, list[Notice]]:
        reply = await worker.embed(request)
        cut = truncation_notices("input", reply.truncated, worker)
        return reply, with_model_notices(model, worker, notices + cut)

    reply, all_notices = await service.use(name, EMBED, work)
    vectors = [
        vector.unit or await asyncio.to_thread(_unit, vector.values[:dimensions])
        for vector in reply.vectors
    ]
    if dimensions and (width := len(vectors[0]) // FLOAT_BYTES) < dimensions:
        raise InvalidRequest(
            f"dimensions is {dimensions}, but the vectors of {name!r} have only {width}. "
            "Lower it, or leave it out.",
            param="dimensions",
        )
    return Embeddings(vectors, reply.prompt_tokens, all_notices)


def floats(vector: bytes) -> tuple[float, ...]:
    return struct.unpack(f"<{len(vector) // FLOAT_BYTES}f", vector)


def _unit(values: Sequence[float]) -> bytes:
    """For a worker that leaves the arithmetic to the controller."""
    length = math.hypot(*values) or 1
    return struct.pack(f"<{len(values)}f", *(value / length for value in values))
