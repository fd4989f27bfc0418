"""A llama.cpp context that turns each of many texts into one row. One thread at a time."""

import ctypes
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from threading import Event

import llama_cpp as llama
import numpy as np

from backends.llama import native
from backends.llama.context import apply_adapters
from backends.llama.memory.sizing import PoolingSizes
from backends.llama.model.purpose import CLS, MEAN, RANK
from backends.llama.params import make_params, new_context
from backends.protocol import worker_pb2 as pb
from backends.text.scoring import Matrix

Tokens = Sequence[int]


class PoolingContext:
    def __init__(
        self,
        model: llama.llama_model_p,
        request: pb.LoadRequest,
        sizes: PoolingSizes,
        pooling: int,
        *,
        beside_generation: bool = False,
    ) -> None:
        self._beside_generation = beside_generation
        self.context_size, self._most_texts = sizes.context_size, sizes.num_slots
        context = new_context(model, make_params(request, replace(sizes.shape, pooling=pooling)))
        apply_adapters(model, context, request.adapters)
        self._context, self._sizes, self._pooling = context, sizes, pooling
        self._memory = llama.llama_get_memory(context)
        encodes = self._memory is None or llama.llama_model_has_encoder(model)
        self._run = llama.llama_encode if encodes else llama.llama_decode
        self._width = 1 if pooling == RANK else llama.llama_model_n_embd_out(model)

    def pool(self, texts: Sequence[Tokens], cancelled: Event) -> Matrix:
        rows = np.zeros((len(texts), self._width), np.float32)
        for group in self._pack(texts):
            if cancelled.is_set():
                break
            if self._memory is not None:
                llama.llama_memory_clear(self._memory, False)
            if len(first := texts[group.start]) > self._sizes.batch_tokens:
                rows[group] = self._pool_in_chunks(first, cancelled)
            else:
                rows[group] = self._evaluate(texts[group])
        if self._beside_generation:
            native.release_threads()
        return rows

    def warm_up(self, num_tokens: int) -> None:
        self.pool([[0] * min(num_tokens, self.context_size)], Event())
        native.release_threads()  # another thread will serve the requests

    def _pack(self, texts: Sequence[Tokens]) -> Iterator[slice]:
        """Runs of texts that share a batch. One that is too long to share has its own."""
        start = num_tokens = 0
        for index, text in enumerate(texts):
            num_tokens += len(text)
            full = num_tokens > self._sizes.packed_tokens or index - start == self._most_texts
            if full and index > start:
                yield slice(start, index)
                start, num_tokens = index, len(text)
        if texts:
            yield slice(start, len(texts))

    def _pool_in_chunks(self, text: Tokens, cancelled: Event) -> Matrix:
        """For a causal model. llama.cpp pools only the tokens of its latest batch."""
        step = self._sizes.batch_tokens
        row = np.zeros((1, self._width), np.float32)
        for start in range(0, len(text), step):
            chunk = text[start : start + step]
            pooled = self._evaluate([chunk], start)
            row = row + pooled * (len(chunk) / len(text)) if self._pooling == MEAN else pooled
            if self._pooling == CLS or cancelled.is_set():
                break
        return row

    def _evaluate(self, texts: Sequence[Tokens], position: int = 0) -> Matrix:
        lengths = list(map(len, texts))
        tokens = np.fromiter(chain.from_iterable(texts), np.int32)
        positions = np.concatenate([np.arange(n, dtype=np.int32) + position for n in lengths])
        owners = np.repeat(np.arange(len(texts), dtype=np.int32), lengths)
        owner_lists = owners.ctypes.data + np.arange(len(tokens), dtype=np.uintp) * owners.itemsize
        owner_counts = np.ones(len(tokens), np.int32)
        pooled_tokens = np.ones(len(tokens), np.int8)
        ints = ctypes.POINTER(ctypes.c_int32)
        batch = llama.llama_batch(
            n_tokens=len(tokens),
            token=tokens.ctypes.data_as(ints),
            pos=positions.ctypes.data_as(ints),
            n_seq_id=owner_counts.ctypes.data_as(ints),
            seq_id=owner_lists.ctypes.data_as(ctypes.POINTER(ints)),
            logits=pooled_tokens.ctypes.data_as(ctypes.POINTER(ctypes.c_int8)),
        )
        native.check_decode(self._run(self._context, batch))
        rows = np.empty((len(texts), self._width), np.float32)
        for owner, row in enumerate(rows):
            pooled = llama.llama_get_embeddings_seq(self._context, owner)
            ctypes.memmove(row.ctypes.data, pooled, row.nbytes)
        return rows
