"""Documents in order of their relevance to a query."""

from collections.abc import Sequence
from dataclasses import dataclass

from backends.protocol import worker_pb2 as pb
from orchestrator.config.catalog import Model
from orchestrator.notice import Notice
from orchestrator.pool.worker.client import Worker
from orchestrator.service.media.notices import truncation_notices, with_model_notices
from orchestrator.service.service import Service
from orchestrator.service.tasks import RERANK


@dataclass(frozen=True)
class Ranking:
    scores: list[tuple[int, float]]  # each document's index and score; best first, ties as given
    prompt_tokens: int
    notices: list[Notice]


async def rerank(
    service: Service,
    name: str,
    query: str,
    documents: Sequence[str],
    notices: list[Notice],
    *,
    truncate: bool = False,
) -> Ranking:
    request = pb.RerankRequest(query=query, documents=documents, truncate=truncate)

    async def work(model: Model, worker: Worker) -> Ranking:
        reply = await worker.rerank(request)
        scores = sorted(enumerate(reply.scores), key=lambda pair: -pair[1])
        own = notices + truncation_notices("documents", reply.truncated, worker)
        return Ranking(scores, reply.prompt_tokens, with_model_notices(model, worker, own))

    return await service.use(name, RERANK, work)
