"""Turns the texts of a request's `logit_bias` into their tokens."""

from collections import defaultdict
from dataclasses import replace
from typing import cast

from backends.protocol import worker_pb2 as pb
from orchestrator.errors import InvalidRequest
from orchestrator.pool.worker.client import Worker
from orchestrator.request import Request


async def with_biased_tokens(request: Request, worker: Worker) -> Request:
    """Each token of a text gets the text's bias, on top of any other."""
    given = cast(dict[int | str, float], request.settings.get("logit_bias") or {})
    texts = [key for key in given if isinstance(key, str)]
    if not texts:
        return request
    if not worker.can(pb.CAPABILITY_TOKENIZE):
        message = f"The backend of {request.model!r} cannot bias a text. Give token ids."
        raise InvalidRequest(message, param="logit_bias")
    biases = defaultdict(float, {key: bias for key, bias in given.items() if isinstance(key, int)})
    for text in texts:
        for token in set(await worker.tokenize(pb.TokenizeRequest(text=text))):
            biases[token] += given[text]
    return replace(request, settings={**request.settings, "logit_bias": dict(biases)})
