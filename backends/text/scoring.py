"""Input limits and replies for embedding and reranking, on every engine."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterable, Sequence, Sized
from threading import Event
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from backends.protocol import worker_pb2 as pb
from backends.skeleton.backend import LoadedModel
from backends.skeleton.errors import BadRequest, CannotLoad, WorkerError

Matrix = NDArray[np.float32]  # one row for each input
Encoded = TypeVar("Encoded", bound=Sized)

INPUT, PAIR = "input[{}]", "The query with documents[{}]"
# Longer text is refused without being tokenised. Prose has about four.
MOST_CHARACTERS_PER_TOKEN = 64


def requested_pooling(request: pb.LoadRequest, known: Collection[str]) -> str | None:
    parameters = json.loads(request.config_json or "{}").get("parameters") or {}
    name: str | None = parameters.get("pooling")
    if name and name.lower() not in known:
        raise CannotLoad(
            f"parameters.pooling is {name!r}. Set it to one of {', '.join(known)}, or remove it."
        )
    return name.lower() if name else None


class InputLimit:
    """Refuses an input that does not fit, since a cut one would give a wrong answer quietly."""

    def __init__(self, context_size: int, largest_context_size: int) -> None:
        self._tokens = context_size
        self._characters = context_size * MOST_CHARACTERS_PER_TOKEN
        self._advice = "Shorten or split it."
        if context_size < largest_context_size:
            self._advice = f"Split it, or raise context_size, up to {largest_context_size}."

    def check_characters(self, label: str, lengths: Sequence[int]) -> None:
        for index, length in enumerate(lengths):
            if length > self._characters:
                raise BadRequest(
                    f"{label.format(index)} has {length} characters, but the model takes at most "
                    f"{self._tokens} tokens and {self._characters} characters. {self._advice}"
                )

    def admit(self, label: str, inputs: Iterable[Encoded], cancelled: Event) -> list[Encoded]:
        """Reads no further than the first input that is refused."""
        admitted = []
        for index, tokens in enumerate(inputs):
            if cancelled.is_set():
                break
            if len(tokens) > self._tokens:
                raise BadRequest(
                    f"{label.format(index)} has {len(tokens)} tokens, but the model takes at most "
                    f"{self._tokens}. {self._advice}"
                )
            if not len(tokens):
                raise BadRequest(f"{label.format(index)} has no tokens. Leave it out.")
            admitted.append(tokens)
        return admitted


def embed_reply(request: pb.EmbedRequest, rows: Matrix, prompt_tokens: int) -> pb.EmbedReply:
    kept = _finite(rows)[:, : request.dimensions or None].astype(np.float64)
    lengths = np.linalg.norm(kept, axis=1, keepdims=True)
    units = (kept / np.where(lengths, lengths, 1)).astype("<f4")
    vectors = [pb.Vector(unit=unit.tobytes()) for unit in units]
    return pb.EmbedReply(vectors=vectors, prompt_tokens=prompt_tokens)


def relevance(logits: Matrix) -> Matrix:
    """The logistic function, in a form that cannot overflow."""
    scores: Matrix = np.exp(-np.logaddexp(0, -logits))
    return scores


def rerank_reply(scores: Matrix, prompt_tokens: int) -> pb.RerankReply:
    return pb.RerankReply(scores=_finite(scores).tolist(), prompt_tokens=prompt_tokens)


class AlsoEmbeds(LoadedModel):
    """A text model, with a second use of its weights."""

    def __init__(self, text: LoadedModel, embedder: LoadedModel) -> None:
        self.facts = text.facts
        self._text, self._embedder = text, embedder

    def status(self) -> pb.StatusReply:
        return self._text.status()

    def growth_requests(self, grants: AsyncIterator[pb.Grant]) -> AsyncGenerator[pb.Growth]:
        return self._text.growth_requests(grants)

    def tokenize(self, request: pb.TokenizeRequest) -> pb.TokenIds:
        return self._text.tokenize(request)

    def detokenize(self, request: pb.TokenIds) -> pb.Pieces:
        return self._text.detokenize(request)

    def generate(self, request: pb.GenerateRequest) -> AsyncGenerator[pb.GenerateReply]:
        return self._text.generate(request)

    def embed(self, request: pb.EmbedRequest, cancelled: Event) -> pb.EmbedReply:
        return self._embedder.embed(request, cancelled)


def _finite(values: Matrix) -> Matrix:
    if not np.isfinite(values).all():
        raise WorkerError("The model gave NaN or infinity. Use another build or precision of it.")
    return values
