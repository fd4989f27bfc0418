"""Embedding and reranking with torch."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from threading import Event
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from backends.protocol import worker_pb2 as pb
from backends.skeleton.backend import LoadedModel
from backends.skeleton.steps import Steps, divisible
from backends.text.scoring import InputLimit, Matrix, embed_reply, relevance, rerank_reply
from backends.transformers.checkpoint.vocabulary import TransformersVocabulary

# From the states of a batch that is padded on the right, and its mask, to one row for each text.
Pooling = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
POOLINGS: dict[str, Pooling] = {
    "mean": lambda states, mask: (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True),
    "cls": lambda states, _: states[:, 0],
    "last": lambda states, mask: states[torch.arange(len(states)), mask.sum(1) - 1],
    "max": lambda states, mask: states.masked_fill(mask[..., None] == 0, -torch.inf).amax(1),
}


@dataclass(frozen=True)
class Encoded:
    columns: dict[str, list[int]]  # input_ids and attention_mask, and maybe token_type_ids

    def __len__(self) -> int:
        return len(self.columns["input_ids"])

    def __getitem__(self, position: int) -> int:
        return self.columns["input_ids"][position]

    def __delitem__(self, positions: slice) -> None:
        for column in self.columns.values():
            del column[positions]


@dataclass
class _Scorer(LoadedModel):
    facts: pb.ModelFacts
    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    limit: InputLimit
    batch_tokens: int

    def tokenize(self, request: pb.TokenizeRequest) -> pb.TokenIds:
        return pb.TokenIds(ids=self._vocabulary.tokenize(request))

    def detokenize(self, request: pb.TokenIds) -> pb.Pieces:
        self._vocabulary.check(request.ids, "The request")
        return pb.Pieces(pieces=[self._vocabulary.pieces[token] for token in request.ids])

    @cached_property
    def _vocabulary(self) -> TransformersVocabulary:
        """Of a copy, since scoring changes the tokenizer's settings, on another thread."""
        tokenizer = copy.deepcopy(self.tokenizer)
        # Like an encoder's prompt, a text to score has a closing token too.
        return TransformersVocabulary(tokenizer, len(tokenizer), (), encoder_decoder=True)

    def _encode(self, *texts: str, **options: Any) -> Encoded:
        # As a batch of one: alone, an empty second text would count as none.
        batch = self.tokenizer(
            *([text] for text in texts), return_attention_mask=True, verbose=False, **options
        )
        return Encoded({name: rows[0] for name, rows in batch.items()})

    def _evaluate(
        self,
        inputs: Sequence[Encoded],
        read: Callable[[Any, torch.Tensor], torch.Tensor],
        cancelled: Event,
    ) -> Steps[Matrix]:
        rows: dict[int, Matrix] = {}
        for group in _similar_lengths(list(map(len, inputs)), self.batch_tokens):
            if rows:
                yield
            if cancelled.is_set():
                break
            batch = self._pad([inputs[index] for index in group])
            with torch.inference_mode():
                results = read(self.model(**batch), batch["attention_mask"])
            rows.update(zip(group, results.float().cpu().numpy(), strict=True))
        return np.stack([rows[index] for index in sorted(rows)])

    def _pad(self, inputs: Sequence[Encoded]) -> dict[str, torch.Tensor]:
        longest = max(map(len, inputs))
        fillers = {"input_ids": getattr(self.model.config, "pad_token_id", None) or 0}
        return {
            name: torch.tensor(
                [
                    one.columns[name] + [fillers.get(name, 0)] * (longest - len(one))
                    for one in inputs
                ],
                device=self.model.device,
            )
            for name in inputs[0].columns
        }


@dataclass
class Embedder(_Scorer):
    pooling: Pooling
    lowercase: bool

    def tokenize(self, request: pb.TokenizeRequest) -> pb.TokenIds:
        if self.lowercase:
            request.text = request.text.lower()
        return super().tokenize(request)

    @divisible
    def embed(self, request: pb.EmbedRequest, cancelled: Event) -> Steps[pb.EmbedReply]:
        def encode(text: str) -> Encoded:
            cased = text.lower() if self.lowercase else text
            return self._encode(cased, return_token_type_ids=False)

        inputs, truncated = yield from self.limit.fit(request, encode, cancelled)
        rows = yield from self._evaluate(
            inputs, lambda out, mask: self.pooling(out.last_hidden_state.float(), mask), cancelled
        )
        return embed_reply(request, rows, sum(map(len, inputs)), truncated)


class Reranker(_Scorer):
    @divisible
    def rerank(self, request: pb.RerankRequest, cancelled: Event) -> Steps[pb.RerankReply]:
        # The types tell BERT the query from the document. Without them it ranks wrongly.
        has_types = getattr(self.model.config, "type_vocab_size", 0) > 1
        encode = partial(
            self._encode, request.query, return_token_type_ids=has_types, split_special_tokens=True
        )
        pairs, truncated = yield from self.limit.fit(request, encode, cancelled)
        logits = yield from self._evaluate(pairs, lambda output, _: output.logits, cancelled)
        # Of two labels, the second means "relevant".
        odds = logits[:, 0] if logits.shape[1] == 1 else logits[:, 1] - logits[:, 0]
        return rerank_reply(relevance(odds), sum(map(len, pairs)), truncated)


def _similar_lengths(lengths: Sequence[int], most_tokens: int) -> Iterator[list[int]]:
    """Groups of indices that hold at most so many tokens once padded, or a single input."""
    group: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if group and (len(group) + 1) * lengths[index] > most_tokens:
            yield group
            group = []
        group.append(index)
    if group:
        yield group
