"""The types that reply writers take and give, and the JSON form of a log-probability."""

from collections.abc import AsyncGenerator, Iterator

from orchestrator.api.http.bodies import Json
from orchestrator.events import Event, SampledToken

Events = AsyncGenerator[list[Event]]  # the service's event stream, in batches
JsonEvents = Iterator[Json]  # a dialect's own events


def token_text(token: SampledToken) -> str:
    return token.piece.decode(errors="backslashreplace")


def logprob_json(token: SampledToken) -> Json:
    return token_json(token) | {"top_logprobs": [token_json(other) for other in token.top]}


def token_json(token: SampledToken) -> Json:
    return {"token": token_text(token), "logprob": token.logprob, "bytes": list(token.piece)}
