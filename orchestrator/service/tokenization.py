"""Text to a model's tokens and back, with no template."""

from collections.abc import Sequence

from backends.protocol import worker_pb2 as pb
from orchestrator.config.catalog import Model
from orchestrator.pool.worker.client import Worker
from orchestrator.service.service import Service
from orchestrator.service.tasks import TOKENIZE


async def tokenize(
    service: Service, name: str, text: str, *, as_prompt: bool = False, plain: bool = False
) -> list[int]:
    """`as_prompt` adds BOS and the like. With `plain`, a marker in the text stays text."""
    ranges = [pb.Range(start=0, end=len(text))] if plain else []
    request = pb.TokenizeRequest(text=text, plain=ranges, as_prompt=as_prompt)
    return await service.use(name, TOKENIZE, lambda _, worker: worker.tokenize(request))


async def token_pieces(service: Service, name: str, tokens: Sequence[int]) -> Sequence[bytes]:
    return await service.use(name, TOKENIZE, lambda _, worker: worker.detokenize(tokens))


async def detokenize(service: Service, name: str, tokens: Sequence[int]) -> str:
    async def work(_: Model, worker: Worker) -> str:
        text = b"".join(await worker.detokenize(tokens)).decode(errors="replace")
        return text.removeprefix(" ") if worker.facts.vocabulary.adds_leading_space else text

    return await service.use(name, TOKENIZE, work)
