"""A loaded projector: the one module that owns `mtmd`'s pointers."""

import ctypes
import os
import re
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import llama_cpp as llama
import numpy as np
from llama_cpp import mtmd_cpp as mtmd
from numpy.typing import NDArray

from backends.llama import native
from backends.llama.model.header import GgufHeader
from backends.llama.projector.image_limit import Segment, TileShape
from backends.llama.projector.planning import ProjectorPlan, check_belongs, unusable
from backends.skeleton.errors import BadRequest, WorkerError
from backends.skeleton.heartbeat import heartbeat
from backends.text.media.tiles import EncodedTile, GoOn

# The encoder can be paused after every so many nodes of its graph. A GPU must drain for each pause.
NODES_ON_CPU, NODES_ON_GPU = 4, 64
MROPE_AXES = [0, 2, 1, 3]  # mtmd gives t, x, y and z, and a batch takes y before x
# These tell the model a picture's number in its prompt, as text or as a position.
NUMBERING_TYPES = {"hunyuanvl", "minicpmv4_6", "minicpmv4_7", "minicpm_ocr_1_0"}
# These pad a picture in front, so that its rows begin at a multiple of so many tokens.
ALIGNMENTS = {"deepseek4v": 4}
BLANK_SIZE = 64, 64
SOUND_SIGNATURE = re.compile(rb"(?=.{12})(RIFF....WAVE|ID3|\xff[\xe0-\xff]|fLaC)", re.DOTALL)

Chunk = Any  # a pointer to an mtmd_input_chunk


class Chunks:
    """A picture or a sound that is scaled and cut for the encoder, with the text between."""

    def __init__(self) -> None:
        self.pointer: Any = mtmd.mtmd_input_chunks_init()
        weakref.finalize(self, mtmd.mtmd_input_chunks_free, self.pointer)

    def __len__(self) -> int:
        return int(mtmd.mtmd_input_chunks_size(self.pointer))

    def __getitem__(self, index: int) -> Chunk:
        return mtmd.mtmd_input_chunks_get(self.pointer, index)


class Projector:
    """One thread at a time may encode, and any may do the rest."""

    def __init__(
        self,
        plan: ProjectorPlan,
        model: llama.llama_model_p,
        model_header: GgufHeader,
        on_progress: Callable[[], None],
    ) -> None:
        self._width = llama.llama_model_n_embd_inp(model)
        self._go_on: GoOn = lambda: True
        self._num_nodes, self._stride = 0, NODES_ON_CPU if plan.gpu is None else NODES_ON_GPU
        params = plan.params
        params.cb_eval = self._callback = llama.ggml_backend_sched_eval_callback(self._on_node)
        with heartbeat(on_progress):
            context = mtmd.mtmd_init_from_file(os.fsencode(plan.header.path), model, params)
        if context is None:
            check_belongs(plan.header, model_header)
            raise unusable(plan.header)
        self._context = context
        self.sees = mtmd.mtmd_support_vision(context)
        self.hears = mtmd.mtmd_support_audio(context)
        self.sample_rate = mtmd.mtmd_get_audio_sample_rate(context)
        keys = plan.header.metadata
        kind = keys.get("clip.projector_type") or keys.get("clip.vision.projector_type", "")
        self.numbers_pictures = kind in NUMBERING_TYPES
        self.alignment = ALIGNMENTS.get(kind, 1)

    def cut_picture(self, size: tuple[int, int], number: int, rgb: bytes | None = None) -> Chunks:
        """mtmd numbers the pictures of one call, so `number` blanks come first."""
        pixels = ctypes.cast(ctypes.c_char_p(rgb), ctypes.POINTER(ctypes.c_uint8))
        return self._cut(*_blanks(number), mtmd.mtmd_bitmap_init(*size, pixels))

    def picture_segments(self, size: tuple[int, int], number: int) -> list[Segment]:
        """Without the blanks'. It is quick, as it needs no pixels."""
        segments = self.segments(self.cut_picture(size, number))
        if not number:
            return segments
        *earlier, last = self.segments(self._cut(*_blanks(number)))
        shared, *own = segments[len(earlier) :]
        if isinstance(shared, list) and isinstance(last, list):  # mtmd joins adjacent texts
            return [shared[len(last) :], *own]
        return own

    def decode_sound(self, file: bytes, max_seconds: float) -> NDArray[np.float32] | None:
        """Mono samples, if it is a WAV, MP3 or FLAC file."""
        if not SOUND_SIGNATURE.match(file):  # mtmd would hand any other file to ffmpeg
            return None
        data = ctypes.cast(ctypes.c_char_p(file), ctypes.POINTER(ctypes.c_uint8))
        options, meta = mtmd.mtmd_helper_init_opt_default(), mtmd.mtmd_helper_media_meta()
        if mtmd.mtmd_helper_get_media_meta(data, len(file), options, ctypes.pointer(meta)):
            return None
        if meta.duration > max_seconds:
            raise BadRequest(
                f"The audio is longer than the limit of {max_seconds:g} seconds. Send it in parts."
            )
        whole: Any = data
        bitmap = mtmd.mtmd_helper_bitmap_init_from_buf(self._context, whole, len(file), False)
        if not bitmap:
            return None
        start: Any = mtmd.mtmd_bitmap_get_data(bitmap)
        samples = ctypes.string_at(start, mtmd.mtmd_bitmap_get_n_bytes(bitmap))
        mtmd.mtmd_bitmap_free(bitmap)
        return np.frombuffer(samples, np.float32)

    def cut_sound(self, samples: NDArray[np.float32]) -> Chunks:
        floats = samples.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
        return self._cut(mtmd.mtmd_bitmap_init_from_audio(len(samples), floats))

    def segments(self, chunks: Chunks) -> list[Segment]:
        return [self._segment(chunks[index], index) for index in range(len(chunks))]

    def encode(self, chunks: Chunks, tile: TileShape, go_on: GoOn) -> EncodedTile:
        chunk, self._go_on = chunks[tile.index], go_on
        if mtmd.mtmd_encode_chunk(self._context, chunk):
            raise WorkerError(
                f"The projector failed: {native.take_errors()}. If memory is short, lower "
                "image_max_tokens.",
                keys=["image_max_tokens"],
            )
        shape = mtmd.mtmd_input_chunk_get_n_tokens(chunk), self._width
        output: Any = mtmd.mtmd_get_output_embd(self._context)
        rows = np.ctypeslib.as_array(output, shape)[tile.num_skipped :].copy()
        offsets, moved = (self._positions(chunk, first)[:, : len(rows)] for first in (0, 1))
        return EncodedTile(rows, offsets, follows=moved != offsets)

    def _cut(self, *bitmaps: Any) -> Chunks:
        chunks, count = Chunks(), len(bitmaps)
        each = (ctypes.pointer(mtmd.mtmd_input_part(bitmap=bitmap)) for bitmap in bitmaps)
        parts: Any = (ctypes.POINTER(mtmd.mtmd_input_part) * count)(*each)
        status = mtmd.mtmd_tokenize_from_parts(self._context, chunks.pointer, parts, count, False)
        for bitmap in bitmaps:
            mtmd.mtmd_bitmap_free(bitmap)
        if status:
            raise BadRequest(f"The model cannot take it: {native.take_errors()}. Send another.")
        return chunks

    def _segment(self, chunk: Chunk, index: int) -> Segment:
        if mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT:
            count = ctypes.c_size_t()
            ids: Any = mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.pointer(count))
            return [token for token in ids[: count.value] if token >= 0]  # -1 is one that it lacks
        return TileShape(
            index,
            mtmd.mtmd_input_chunk_get_n_tokens(chunk),
            mtmd.mtmd_input_chunk_get_n_pos(chunk),
            is_causal=not mtmd.mtmd_decode_use_non_causal(self._context, chunk),
        )

    def _positions(self, chunk: Chunk, first: int) -> NDArray[np.int32]:
        """By axis, and then by token."""
        num_tokens = mtmd.mtmd_input_chunk_get_n_tokens(chunk)
        num_axes = len(MROPE_AXES) if mtmd.mtmd_decode_use_mrope(self._context) else 1
        if num_axes == 1 or not (picture := mtmd.mtmd_input_chunk_get_tokens_image(chunk)):
            return np.tile(np.arange(first, first + num_tokens, dtype=np.int32), (num_axes, 1))
        positions = np.empty((num_tokens, num_axes), np.int32)
        out: Any = positions.ctypes.data_as(ctypes.POINTER(mtmd.mtmd_decoder_pos))
        mtmd.mtmd_helper_image_get_decoder_pos(picture, first, out)
        return positions.T[MROPE_AXES]

    def _on_node(self, node: object, is_asking: bool, _: object) -> bool:
        """ggml first asks whether to stop after a node, and there whether to go on."""
        if not is_asking:
            return self._go_on()
        self._num_nodes += 1
        return self._num_nodes % self._stride == 0


def aligned(segments: list[Segment], offset: int) -> list[Segment]:
    """A picture that starts `offset` tokens into a block. mtmd has padded it for the first."""
    if not offset:
        return segments
    tile, *rest = segments
    assert isinstance(tile, TileShape)
    count = tile.num_tokens - offset
    return [replace(tile, num_tokens=count, num_positions=count, num_skipped=offset), *rest]


def _blanks(count: int) -> list[Any]:
    return [mtmd.mtmd_bitmap_init(*BLANK_SIZE, None) for _ in range(count)]
