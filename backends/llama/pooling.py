"""A llama.cpp context that turns each of many texts into one row. One thread at a time."""

import ctypes
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from threading import Event

import llama_cpp as llama
import numpy as np

from backends.llama import native
from backends.llama.context import BYTES, apply_adapters
from backends.llama.memory.sizing import PoolingSizes
from backends.llama.model.purpose import CLS, MEAN, RANK
from backends.llama.params import make_params, new_context
from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import WorkerError
from backends.skeleton.steps import Steps, divisible
from backends.text.batching.cache import State
from backends.text.scoring import Matrix

Tokens = Sequence[int]


@dataclass(eq=False)
class _LongText:
    tokens: Tokens
    row: Matrix  # so far
    position: int = 0
    state: State | None = None  # its cache, while other texts have the context
    failure: WorkerError | None = None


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
        # A batch is smaller than the context only if the model can read a text in chunks.
        is_causal = sizes.batch_tokens < sizes.context_size
        self._chunk_tokens = sizes.packed_tokens if is_causal else sizes.batch_tokens
        self._long_texts: list[_LongText] = []

    @divisible
    def pool(self, texts: Sequence[Tokens], cancelled: Event) -> Steps[Matrix]:
        rows = np.zeros((len(texts), self._width), np.float32)
        try:
            for group in self._pack(texts):
                if group.start:
                    yield
                if cancelled.is_set():
                    break
                if len(first := texts[group.start]) > self._chunk_tokens:
                    rows[group] = yield from self._pool_in_chunks(first, cancelled)
                else:
                    self._clear()
                    rows[group] = self._evaluate(texts[group])
        finally:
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

    def _pool_in_chunks(self, text: Tokens, cancelled: Event) -> Steps[Matrix]:
        """For a causal model. A half-read text takes much memory, so such texts go in turn."""
        self._long_texts.append(own := _LongText(text, np.zeros((1, self._width), np.float32)))
        try:
            while own in self._long_texts and not cancelled.is_set():
                self._read_on(self._long_texts[0])
                if own in self._long_texts:
                    yield
        finally:
            if own in self._long_texts:
                self._long_texts.remove(own)
        if own.failure:
            raise own.failure
        return own.row

    def _read_on(self, text: _LongText) -> None:
        """llama.cpp pools only the tokens of its latest batch."""
        chunk = text.tokens[text.position : text.position + self._chunk_tokens]
        try:
            if self._memory is not None and (text.state is not None or not text.position):
                llama.llama_memory_clear(self._memory, False)
            if (state := text.state) is not None:
                text.state, data = None, state.ctypes.data_as(BYTES)
                if not llama.llama_state_seq_set_data(self._context, data, len(state), 0):
                    raise WorkerError(f"llama.cpp cannot restore a text: {native.take_errors()}.")
            pooled = self._evaluate([chunk], text.position)
        except WorkerError as error:  # it may be another request that is reading it
            text.failure = error
            self._long_texts.remove(text)
            return
        weight = len(chunk) / len(text.tokens)
        text.row = text.row + pooled * weight if self._pooling == MEAN else pooled
        text.position += len(chunk)
        if self._pooling == CLS or text.position == len(text.tokens):
            self._long_texts.remove(text)

    def _clear(self) -> None:
        text = next(iter(self._long_texts), None)
        if text and text.position and text.state is None:
            text.state = np.empty(llama.llama_state_seq_get_size(self._context, 0), np.uint8)
            data = text.state.ctypes.data_as(BYTES)
            llama.llama_state_seq_get_data(self._context, data, len(text.state), 0)
        if self._memory is not None:
            llama.llama_memory_clear(self._memory, False)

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
