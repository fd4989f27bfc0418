"""Input limits and replies for embedding and reranking, on every engine."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Iterable, Sequence
from itertools import starmap
from threading import Event
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from backends.protocol import worker_pb2 as pb
from backends.skeleton.backend import LoadedModel
from backends.skeleton.errors import BadRequest, CannotLoad, InputTooLong, WorkerError
from backends.skeleton.steps import Steps, divisible, steps_of

Matrix = NDArray[np.float32]  # one row for each input


class TokenList(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, position: int, /) -> int: ...
    def __delitem__(self, positions: slice, /) -> None: ...


Encoded = TypeVar("Encoded", bound=TokenList)

INPUT, PAIR = "input[{}]", "The query with documents[{}]"
# Longer text is refused without being tokenised. Prose has about four.
MOST_CHARACTERS_PER_TOKEN = 64
TOKENS_IN_A_STEP = 4096  # of tokenising, which is far quicker than the model


def requested_pooling(request: pb.LoadRequest, known: Collection[str]) -> str | None:
    parameters = json.loads(request.config_json or "{}").get("parameters") or {}
    name: str | None = parameters.get("pooling")
    if name and name.lower() not in known:
        raise CannotLoad(
            f"parameters.pooling is {name!r}. Set it to one of {', '.join(known)}, or remove it."
        )
    return name.lower() if name else None


class InputLimit:
    """Refuses an input that does not fit, unless the request asks to have it cut."""

    def __init__(self, context_size: int, largest_context_size: int) -> None:
        self._tokens = context_size
        self._characters = context_size * MOST_CHARACTERS_PER_TOKEN
        self._advice = "Shorten or split it."
        if context_size < largest_context_size:
            self._advice = f"Split it, or raise context_size, up to {largest_context_size}."
        self._advice += " With truncate set to true, it is cut to fit."

    def fit(
        self,
        request: pb.EmbedRequest | pb.RerankRequest,
        encode: Callable[[str], Encoded],
        cancelled: Event,
    ) -> Steps[tuple[list[Encoded], list[int]]]:
        """The request's inputs, and the positions of those that were cut.

        `encode` gives all that the model reads for one text or document, the query included.
        """
        if isinstance(request, pb.RerankRequest):
            label, query, texts = PAIR, request.query, request.documents
        else:
            label, query, texts = INPUT, "", request.texts
        if not request.truncate:
            self.check_characters(label, [len(query) + len(text) for text in texts])
            return (yield from steps_of(self.admit, label, map(encode, texts), cancelled)), []
        self.check_characters("The query", [len(query)])
        frame = encode("")
        if query and len(frame) >= self._tokens:
            raise InputTooLong(
                f"The query takes {len(frame)} tokens, which leaves no room for a document. Only "
                "documents are cut, so shorten the query.",
                input_tokens=len(frame),
                context_size=self._tokens,
            )
        truncated = []

        def cut_to_fit(index: int, text: str) -> Encoded:
            tokens = encode(text[: self._characters])
            if len(tokens) > self._tokens or len(text) > self._characters:
                truncated.append(index)
                closing = _common_ending(frame, tokens)
                del tokens[self._tokens - closing : len(tokens) - closing]
            return tokens

        inputs = starmap(cut_to_fit, enumerate(texts))
        return (yield from steps_of(self.admit, label, inputs, cancelled)), truncated

    def check_characters(self, label: str, lengths: Sequence[int]) -> None:
        for index, length in enumerate(lengths):
            if length > self._characters:
                raise InputTooLong(
                    f"{label.format(index)} has {length} characters, but the model takes at most "
                    f"{self._tokens} tokens and {self._characters} characters. {self._advice}",
                    context_size=self._tokens,
                )

    @divisible
    def admit(
        self, label: str, inputs: Iterable[Encoded], cancelled: Event
    ) -> Steps[list[Encoded]]:
        """Reads no further than the first input that is refused."""
        admitted, num_tokens = [], 0
        for index, tokens in enumerate(inputs):
            if cancelled.is_set():
                break
            if len(tokens) > self._tokens:
                raise InputTooLong(
                    f"{label.format(index)} has {len(tokens)} tokens, but the model takes at most "
                    f"{self._tokens}. {self._advice}",
                    input_tokens=len(tokens),
                    context_size=self._tokens,
                )
            if not len(tokens):
                raise BadRequest(f"{label.format(index)} has no tokens. Leave it out.")
            admitted.append(tokens)
            if (num_tokens := num_tokens + len(tokens)) >= TOKENS_IN_A_STEP:
                num_tokens = 0
                yield
        return admitted


def _common_ending(frame: TokenList, tokens: TokenList) -> int:
    """How many tokens close an input, such as [SEP] or the rest of a template."""
    most = min(len(frame), len(tokens))
    return next((n for n in range(most) if frame[-1 - n] != tokens[-1 - n]), most)


def embed_reply(
    request: pb.EmbedRequest, rows: Matrix, prompt_tokens: int, truncated: Sequence[int] = ()
) -> pb.EmbedReply:
    kept = _finite(rows)[:, : request.dimensions or None].astype(np.float64)
    lengths = np.linalg.norm(kept, axis=1, keepdims=True)
    units = (kept / np.where(lengths, lengths, 1)).astype("<f4")
    vectors = [pb.Vector(unit=unit.tobytes()) for unit in units]
    return pb.EmbedReply(vectors=vectors, prompt_tokens=prompt_tokens, truncated=truncated)


def relevance(logits: Matrix) -> Matrix:
    """The logistic function, in a form that cannot overflow."""
    scores: Matrix = np.exp(-np.logaddexp(0, -logits))
    return scores


def rerank_reply(
    scores: Matrix, prompt_tokens: int, truncated: Sequence[int] = ()
) -> pb.RerankReply:
    return pb.RerankReply(
        scores=_finite(scores).tolist(), prompt_tokens=prompt_tokens, truncated=truncated
    )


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

    async def probe_cache(self, request: pb.TokenIds) -> pb.PromptReading:
        return await self._text.probe_cache(request)

    async def flush_cache(self) -> None:
        await self._text.flush_cache()

    @divisible
    def embed(self, request: pb.EmbedRequest, cancelled: Event) -> Steps[pb.EmbedReply]:
        return steps_of(self._embedder.embed, request, cancelled)


def _finite(values: Matrix) -> Matrix:
    if not np.isfinite(values).all():
        raise WorkerError("The model gave NaN or infinity. Use another build or precision of it.")
    return values
