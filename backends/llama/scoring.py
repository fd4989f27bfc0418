"""Embedding and reranking: from texts to tokens, and from pooled rows to a reply."""

import re
from collections.abc import Callable
from functools import cache
from threading import Event

from backends.llama.model.header import GgufHeader
from backends.llama.model.vocabulary import LlamaVocabulary
from backends.llama.pooling import PoolingContext
from backends.protocol import worker_pb2 as pb
from backends.skeleton.backend import LoadedModel
from backends.skeleton.errors import Unsupported
from backends.skeleton.steps import Steps, divisible, steps_of
from backends.text.scoring import InputLimit, embed_reply, relevance, rerank_reply

# llama.cpp ends these rerankers with a softmax, so their scores are no logits.
GIVE_PROBABILITIES = ("qwen3", "qwen3vl")
PLACEHOLDER = re.compile(r"(\{query\}|\{document\})")


class LlamaScorer(LoadedModel):
    def __init__(
        self,
        facts: pb.ModelFacts,
        header: GgufHeader,
        vocabulary: LlamaVocabulary,
        context: PoolingContext,
    ) -> None:
        self.facts = facts
        self._vocabulary = vocabulary
        self._context = context
        self._template = header.chat_templates.get("rerank")
        self._limit = InputLimit(context.context_size, facts.trained_context_size)

    def tokenize(self, request: pb.TokenizeRequest) -> pb.TokenIds:
        ids = self._vocabulary.tokenize(pb.TokenizeRequest(text=request.text, plain=request.plain))
        return pb.TokenIds(ids=self._vocabulary.enclose(ids) if request.as_prompt else ids)

    def detokenize(self, request: pb.TokenIds) -> pb.Pieces:
        self._vocabulary.check(request.ids, "The request")
        return pb.Pieces(pieces=[self._vocabulary.pieces[token] for token in request.ids])

    @divisible
    def embed(self, request: pb.EmbedRequest, cancelled: Event) -> Steps[pb.EmbedReply]:
        if pb.CAPABILITY_EMBED not in self.facts.capabilities:
            raise Unsupported("This model reranks, and cannot embed text.")
        texts, truncated = yield from self._limit.fit(request, self._enclosed, cancelled)
        rows = yield from steps_of(self._context.pool, texts, cancelled)
        return embed_reply(request, rows, sum(map(len, texts)), truncated)

    @divisible
    def rerank(self, request: pb.RerankRequest, cancelled: Event) -> Steps[pb.RerankReply]:
        if pb.CAPABILITY_RERANK not in self.facts.capabilities:
            raise Unsupported("This model embeds text, and cannot rerank.")
        pairs, truncated = yield from self._limit.fit(
            request, self._pairing(request.query), cancelled
        )
        scores = (yield from steps_of(self._context.pool, pairs, cancelled))[:, 0]
        if self.facts.architecture not in GIVE_PROBABILITIES:
            scores = relevance(scores)
        return rerank_reply(scores, sum(map(len, pairs)), truncated)

    def _enclosed(self, text: str) -> list[int]:
        return self._vocabulary.enclose(self._vocabulary.encode(text))

    def _pairing(self, query: str) -> Callable[[str], list[int]]:
        """Builds llama-server's tokens, except that a client's markers always stay text."""
        if template := self._template:
            return lambda document: self._fill(template, query, document)
        asked = cache(lambda: self._plain(query))  # only once its length has been checked
        return lambda document: self._vocabulary.pair(asked(), self._plain(document))

    def _fill(self, template: str, query: str, document: str) -> list[int]:
        values = {"{query}": query, "{document}": document}
        text, plain = "", []
        for part in PLACEHOLDER.split(template):
            if values.get(part):
                plain.append(pb.Range(start=len(text), end=len(text) + len(values[part])))
            text += values.get(part, part)
        return self._vocabulary.tokenize(pb.TokenizeRequest(text=text, plain=plain))

    def _plain(self, text: str) -> list[int]:
        whole = pb.Range(start=0, end=len(text))
        return self._vocabulary.tokenize(pb.TokenizeRequest(text=text, plain=[whole]))
