"""Texts to unit vectors."""

import asyncio
import math
import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass

from backends.protocol import worker_pb2 as pb
from orchestrator.config.catalog import Model
from orchestrator.errors import InvalidRequest
from orchestrator.notice import Notice, NoticeCode
from orchestrator.pool.worker.client import Worker
from orchestrator.service.media.notices import truncation_notices, with_model_notices
from orchestrator.service.service import Service
from orchestrator.service.tasks import EMBED

FLOAT_BYTES = 4
MAX_INPUTS = 2048


@dataclass(frozen=True)
class Embeddings:
    vectors: list[bytes]  # little-endian float32, in the order of the texts
    prompt_tokens: int
    notices: list[Notice]
    worker_seconds: float = 0


async def embed(
    service: Service,
    name: str,
    texts: Sequence[str],
    dimensions: int | None,
    notices: list[Notice],
    *,
    truncate: bool = False,
    at_most: bool = False,
) -> Embeddings:
    """With `at_most`, more `dimensions` than the model has are a warning and no error."""
    request = pb.EmbedRequest(texts=texts, dimensions=dimensions or 0, truncate=truncate)

    async def work(model: Model, worker: Worker) -> tuple[pb.EmbedReply, list[Notice], float]:
        sent_at = time.monotonic()
        reply = await worker.embed(request)
        cut = truncation_notices("input", reply.truncated, worker)
        return reply, with_model_notices(model, worker, notices + cut), time.monotonic() - sent_at

    reply, all_notices, seconds = await service.use(name, EMBED, work)
    vectors = [
        vector.unit or await asyncio.to_thread(_unit, vector.values[:dimensions])
        for vector in reply.vectors
    ]
    if dimensions and (width := len(vectors[0]) // FLOAT_BYTES) < dimensions:
        cause = f"dimensions is {dimensions}, but the vectors of {name!r} have only {width}."
        if not at_most:
            raise InvalidRequest(f"{cause} Lower it, or leave it out.", param="dimensions")
        all_notices.append(Notice(NoticeCode.FIELD_IGNORED, cause))
    return Embeddings(vectors, reply.prompt_tokens, all_notices, seconds)


def floats(vector: bytes) -> tuple[float, ...]:
    return struct.unpack(f"<{len(vector) // FLOAT_BYTES}f", vector)


def _unit(values: Sequence[float]) -> bytes:
    """For a worker that leaves the arithmetic to the controller."""
    length = math.hypot(*values) or 1
    return struct.pack(f"<{len(values)}f", *(value / length for value in values))
