"""A llama.cpp context: evaluates batches and edits the KV cache. One thread at a time."""

import ctypes
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import llama_cpp as llama
import numpy as np

from backends.llama import native
from backends.llama.memory.sizing import SPARE_SLOTS as SPARE_SLOTS
from backends.llama.memory.sizing import ContextSizes
from backends.llama.params import ROPE_SCALINGS as ROPE_SCALINGS
from backends.llama.params import ContextShape, make_params, new_context
from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import CannotLoad, FatalError, MissingFile
from backends.text.batching.cache import Slot, State
from backends.text.batching.scheduler import Chunk
from backends.text.candidates import Logits
from backends.text.media.tiles import Tile

# On a large model, a step of this many tokens may take long enough to pass for a hang.
LONG_STEP_TOKENS = 32
# These copy a slot only at the next decode, which would overwrite a checkpoint restored meanwhile.
COPY_LATE = ("deepseek4", "deepseek41")

STATE_HEADER_BYTES = 8  # a magic number and the sequence's id

BYTES = ctypes.POINTER(ctypes.c_uint8)


class Context:
    def __init__(
        self, model: llama.llama_model_p, request: pb.LoadRequest, sizes: ContextSizes
    ) -> None:
        self._model, self._request = model, request
        # A recurrent state sums up all tokens so far: it cannot be cut back, and is large.
        recurrent = llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model)
        self.can_share = not recurrent
        self.needs_checkpoints = recurrent or bool(sizes.window)
        self._window = llama.llama_model_n_swa(model)
        self._copies_late = _architecture(model) in COPY_LATE
        vocab = llama.llama_model_get_vocab(model)
        assert vocab is not None
        self._vocab_size = llama.llama_vocab_n_tokens(vocab)
        self._batch = _Batch(sizes.batch_tokens)
        self.num_operations = 0
        self._on_operation = llama.ggml_abort_callback(self._count_operation)
        self._adapters = load_adapters(model, request.adapters)
        self._open(sizes.shape)

    def decode(self, chunks: Sequence[Chunk]) -> list[Logits]:
        """The logits that the chunks want, in order: views, valid until the next call."""
        if not any(chunk.tile for chunk in chunks):
            return self._decode_text(chunks)
        # A tile has a batch of its own, since it may need another kind of attention.
        of_tiles = [self._decode_tile(chunk, chunk.tile) for chunk in chunks if chunk.tile]
        text = [chunk for chunk in chunks if not chunk.tile]
        of_text = iter(self._decode_text(text) if text else ())
        return [
            row
            for chunk in chunks
            for row in (of_tiles.pop(0) if chunk.tile else islice(of_text, chunk.num_logits))
        ]

    def _decode_text(self, chunks: Sequence[Chunk]) -> list[Logits]:
        return self._decode(self._batch.native, self._batch.fill(chunks))

    def _decode_tile(self, chunk: Chunk, tile: Tile) -> list[Logits]:
        batch = self._batch.of_embeddings(chunk, tile)
        llama.llama_set_causal_attn(self._context, tile.is_causal)
        try:
            return [row.copy() for row in self._decode(batch, chunk.num_logits)]
        finally:
            llama.llama_set_causal_attn(self._context, True)

    def _decode(self, batch: llama.llama_batch, num_outputs: int) -> list[Logits]:
        self._report_progress(batch.n_tokens >= LONG_STEP_TOKENS)
        native.check_decode(llama.llama_decode(self._context, batch))
        if not num_outputs:
            return []
        logits = llama.llama_get_logits(self._context)
        return list(np.ctypeslib.as_array(logits, (num_outputs, self._vocab_size)))

    def warm_up(self, num_tokens: int) -> None:
        """A GPU compiles its kernels on first use, and has others for a prompt than for a token."""
        for length in {min(num_tokens, self.shape.batch_tokens), 1}:
            self.decode([Chunk(None, Slot(0), 0, [0] * length, 1)])  # type: ignore[arg-type]
            self.truncate(0, 0)
        native.release_threads()  # another thread will generate

    def note_progress(self) -> None:
        self.num_operations += 1

    def can_continue(self, slot: int, length: int) -> bool:
        if length == llama.llama_memory_seq_pos_max(self._memory, slot) + 1:
            return True
        # llama.cpp reuses the cells that have slid out of a sequence's window.
        oldest_needed = max(0, length - self._window) if self._window else 0
        return (
            self.can_share and llama.llama_memory_seq_pos_min(self._memory, slot) <= oldest_needed
        )

    def truncate(self, slot: int, length: int) -> bool:
        return llama.llama_memory_seq_rm(self._memory, slot, length, -1)

    def copy(self, source: int, target: int) -> None:
        if not self._copies_late:
            llama.llama_memory_seq_cp(self._memory, source, target, -1, -1)
        elif not self.restore(target, self.save(source, partial=False), partial=False):
            raise FatalError(f"llama.cpp cannot copy a conversation: {native.take_errors()}.")

    def state_bytes(self, slot: int, *, partial: bool) -> int:
        return llama.llama_state_seq_get_size_ext(self._context, slot, _flags(partial))

    def save(self, slot: int, *, partial: bool) -> State:
        state = np.empty(self.state_bytes(slot, partial=partial), np.uint8)
        data, flags = state.ctypes.data_as(BYTES), _flags(partial)
        if not llama.llama_state_seq_get_data_ext(self._context, data, len(state), slot, flags):
            raise FatalError(f"llama.cpp cannot read its cache: {native.take_errors()}.")
        return state

    def restore(self, slot: int, state: State, *, partial: bool) -> bool:
        data, flags = state.ctypes.data_as(BYTES), _flags(partial)
        return bool(
            llama.llama_state_seq_set_data_ext(self._context, data, len(state), slot, flags)
        )

    def save_block(self, slot: int, start: int, end: int) -> State:
        """llama.cpp saves only whole sequences, so a spare one shares the range for a moment."""
        spare = self.num_slots
        blank = self.save(spare, partial=True) if self.needs_checkpoints else None
        llama.llama_memory_seq_cp(self._memory, slot, spare, start, end)
        if blank is not None:
            self.restore(spare, blank, partial=True)  # which lets go of a recurrent state
        block = self.save(spare, partial=False)
        if blank is not None:
            # A window's cells come last. Checkpoints hold them, so the block has none instead.
            cut = len(block) - self.state_bytes(spare, partial=True) + STATE_HEADER_BYTES
            ending = blank[STATE_HEADER_BYTES:]
            block = np.concatenate([block[:cut], ending]) if self._window else block
        self.truncate(spare, 0)
        return block

    def restore_block(self, slot: int, block: State, start: int, end: int) -> bool:
        spare = self.num_slots
        if is_restored := self.restore(spare, block, partial=False):
            llama.llama_memory_seq_cp(self._memory, spare, slot, start, end)
        self.truncate(spare, 0)
        return is_restored

    def resize(self, shape: ContextShape, spare_ram: int) -> bool:
        """Whether the cache's content came along, which it does by way of main memory.

        llama.cpp cannot resize a context, so this makes a new one. If that fails, `shape` stays.
        """
        size = llama.llama_state_get_size(self._context)
        state = np.empty(size if size <= spare_ram else 0, np.uint8)
        data = state.ctypes.data_as(BYTES)
        is_saved = len(state) and llama.llama_state_get_data(self._context, data, size)
        llama.llama_free(self._context)
        try:
            self._open(shape)
        except CannotLoad:
            try:
                self._open(self.shape)
            except CannotLoad as error:
                raise FatalError(str(error)) from error
        if is_saved and llama.llama_state_set_data(self._context, data, size):
            return True
        llama.llama_memory_clear(self._memory, False)
        return False

    def _open(self, shape: ContextShape) -> None:
        context = new_context(self._model, make_params(self._request, shape))
        memory = llama.llama_get_memory(context)
        if memory is None or llama.llama_model_has_encoder(self._model):
            raise CannotLoad("This backend generates text only from decoder-only models.")
        self._context, self._memory = context, memory
        self.shape, self.num_slots = shape, shape.num_slots
        self._reporting = False
        _set_adapters(context, self._adapters, self._request.adapters)

    def _report_progress(self, wanted: bool) -> None:
        """llama.cpp asks whether to abort after each operation, which shows that it is alive."""
        if wanted != self._reporting:
            self._reporting = wanted
            callback = self._on_operation if wanted else llama.ggml_abort_callback()
            llama.llama_set_abort_callback(self._context, callback, ctypes.c_void_p())

    def _count_operation(self, _: object) -> bool:
        self.note_progress()
        return False


class _Batch:
    """A llama_batch over NumPy arrays, so that a chunk is written without a Python loop."""

    def __init__(self, capacity: int) -> None:
        self._tokens, self._positions, self._slots = np.zeros((3, capacity), np.int32)
        self._wants_logits = np.zeros(capacity, np.int8)
        self._slot_counts = np.ones(capacity, np.int32)
        self._slot_lists = self._slots.ctypes.data + np.arange(capacity, dtype=np.uintp) * 4
        ints = ctypes.POINTER(ctypes.c_int32)
        self.native = llama.llama_batch(
            token=self._tokens.ctypes.data_as(ints),
            pos=self._positions.ctypes.data_as(ints),
            n_seq_id=self._slot_counts.ctypes.data_as(ints),
            seq_id=self._slot_lists.ctypes.data_as(ctypes.POINTER(ints)),
            logits=self._wants_logits.ctypes.data_as(ctypes.POINTER(ctypes.c_int8)),
        )

    def fill(self, chunks: Sequence[Chunk]) -> int:
        """Returns how many rows of logits the batch will give."""
        self._wants_logits.fill(0)
        end = num_outputs = 0
        for chunk in chunks:
            start, end = end, end + len(chunk.tokens)
            self._tokens[start:end] = chunk.tokens
            first = chunk.slot.position(chunk.position)
            self._positions[start:end] = range(first, first + len(chunk.tokens))
            self._slots[start:end] = chunk.slot.id
            self._wants_logits[end - chunk.num_logits : end] = 1
            num_outputs += chunk.num_logits
        self.native.n_tokens = end
        return num_outputs

    def of_embeddings(self, chunk: Chunk, tile: Tile) -> llama.llama_batch:
        """Valid until this is filled again."""
        assert tile.embeddings is not None
        rows, offsets, follows = tile.embeddings
        start, count = chunk.position - tile.start, len(chunk.tokens)
        positions = offsets + follows * np.int32(chunk.slot.position(tile.start))
        self._tile_positions = np.ascontiguousarray(positions[:, start : start + count])
        self._slots[:count], self._wants_logits[:count] = chunk.slot.id, 0
        self._wants_logits[count - chunk.num_logits : count] = 1
        return llama.llama_batch(
            n_tokens=count,
            embd=rows[start:].ctypes.data_as(ctypes.POINTER(ctypes.c_float)),
            pos=self._tile_positions.ctypes.data_as(ctypes.POINTER(ctypes.c_int32)),
            n_seq_id=self.native.n_seq_id,
            seq_id=self.native.seq_id,
            logits=self.native.logits,
        )


def context_params(
    request: pb.LoadRequest, sizes: ContextSizes, num_slots: int
) -> llama.llama_context_params:
    return make_params(request, replace(sizes.shape, num_slots=num_slots))


def apply_adapters(
    model: llama.llama_model_p, context: llama.llama_context_p, adapters: Sequence[pb.Adapter]
) -> None:
    _set_adapters(context, load_adapters(model, adapters), adapters)


def load_adapters(
    model: llama.llama_model_p, adapters: Sequence[pb.Adapter]
) -> list[llama.llama_adapter_lora_p]:
    loaded = []
    for adapter in adapters:
        if not Path(adapter.path).is_file():
            message = f"There is no LoRA adapter {adapter.path}. Correct lora_adapter."
            raise MissingFile(message, keys=["lora_adapter"])
        if not (handle := llama.llama_adapter_lora_init(model, os.fsencode(adapter.path))):
            raise CannotLoad(
                f"The LoRA adapter {adapter.path} cannot be used: {native.take_errors()}. "
                "It must be a GGUF adapter made for this model."
            )
        loaded.append(handle)
    return loaded


def _set_adapters(
    context: llama.llama_context_p,
    loaded: Sequence[llama.llama_adapter_lora_p],
    adapters: Sequence[pb.Adapter],
) -> None:
    handles = (llama.llama_adapter_lora_p_ctypes * len(loaded))(*loaded)  # type: ignore[misc]
    scales = (ctypes.c_float * len(adapters))(*(adapter.scale for adapter in adapters))
    llama.llama_set_adapters_lora(context, handles, len(adapters), scales)


def _flags(partial: bool) -> int:
    return llama.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY if partial else 0


def _architecture(model: llama.llama_model_p) -> str:
    name = ctypes.create_string_buffer(64)
    llama.llama_model_meta_val_str(model, b"general.architecture", name, len(name))
    return name.value.decode()
