"""Reads a GGUF file into a llama.cpp model."""

import ctypes
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import llama_cpp as llama

from backends.llama import native
from backends.llama.devices import CPU, is_gpu
from backends.llama.model.header import GgufHeader
from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import CannotLoad

log = logging.getLogger(__name__)

LOAD_MODES = {  # by (mmap, mlock)
    (False, False): llama.LLAMA_LOAD_MODE_NONE,
    (True, False): llama.LLAMA_LOAD_MODE_MMAP,
    (False, True): llama.LLAMA_LOAD_MODE_MLOCK,
    (True, True): llama.LLAMA_LOAD_MODE_MMAP_MLOCK,
}
EXPERTS = r"\.ffn_(up|down|gate|gate_up)_(ch)?exps"
MOST_BLOCKS = 512  # llama.cpp's limit


class TensorOverride(ctypes.Structure):
    _fields_ = (("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p))


def load_weights(
    path: Path, placement: pb.Placement, on_progress: Callable[[], None]
) -> llama.llama_model_p:
    def report(fraction: float, _: object) -> bool:
        on_progress()
        return True

    params = llama.llama_model_default_params()
    params.progress_callback = llama.llama_progress_callback(report)
    params.load_mode = LOAD_MODES[placement.mmap, placement.mlock]
    _place(params, placement)
    asks_for_gpu = placement.gpu_layers > 0 or placement.main_gpu or placement.tensor_split
    if asks_for_gpu and not _has_gpu():
        log.warning(
            "gpu_layers, main_gpu and tensor_split have no effect: this build of llama.cpp finds "
            "no GPU, so the model runs on the CPU. See docs/guides/gpu.md."
        )
    return _load(path, params)


def load_shapes(header: GgufHeader, placement: pb.Placement) -> llama.llama_model_p:
    """For a dry run. It has no weights, and of the vocabulary, which is slow to read, the size."""
    params = llama.llama_model_default_params()
    params.no_alloc, params.load_mode = True, llama.LLAMA_LOAD_MODE_NONE
    kind, size, _ = overrides = (llama.llama_model_kv_override * 3)()  # an empty one ends the list
    kind.tag, kind.key = llama.LLAMA_KV_OVERRIDE_TYPE_STR, b"tokenizer.ggml.model"
    kind.value = llama.llama_model_kv_override_value(val_str=b"none")  # type: ignore[assignment]
    size.tag = llama.LLAMA_KV_OVERRIDE_TYPE_INT
    size.value = llama.llama_model_kv_override_value(val_i64=header.vocab_size)  # type: ignore[assignment]
    size.key = f"{header.architecture}.vocab_size".encode()[:127]
    params.kv_overrides = overrides
    _place(params, placement)
    try:
        return _load(header.path, params)
    except CannotLoad:  # a few architectures read more of their vocabulary
        params.kv_overrides = None
        return _load(header.path, params)


@contextmanager
def vocabulary_only(path: Path) -> Iterator[llama.llama_model_p]:
    params = llama.llama_model_default_params()
    params.vocab_only = True
    model = _load(path, params)
    try:
        yield model
    finally:
        llama.llama_model_free(model)


def _has_gpu() -> bool:
    return any(map(is_gpu, native.devices()))


def _place(params: llama.llama_model_params, placement: pb.Placement) -> None:
    if not _has_gpu():
        return
    params.tensor_buft_overrides = ctypes.cast(_overrides(placement), ctypes.c_void_p)  # type: ignore[assignment]
    if placement.HasField("gpu_layers") and not (
        placement.gpu_layers or placement.tensor_overrides
    ):
        # With no layers on it, llama.cpp would still keep working buffers on a GPU.
        params.split_mode, params.main_gpu = llama.LLAMA_SPLIT_MODE_NONE, -1
        return
    params.n_gpu_layers = placement.gpu_layers if placement.HasField("gpu_layers") else -1
    params.main_gpu = placement.main_gpu
    if placement.tensor_split:
        most = llama.llama_max_devices()
        if len(placement.tensor_split) > most:
            message = f"tensor_split has more than {most} shares. Give one for each GPU."
            raise CannotLoad(message, keys=["tensor_split"])
        params.tensor_split = (ctypes.c_float * most)(*placement.tensor_split)
    elif placement.HasField("main_gpu"):
        # llama.cpp reads main_gpu only when it is told not to spread the layers.
        params.split_mode = llama.LLAMA_SPLIT_MODE_NONE


def _overrides(placement: pb.Placement) -> ctypes.Array[TensorOverride]:
    rules = [(rule.pattern, rule.device) for rule in placement.tensor_overrides]
    if count := placement.cpu_moe_layers:
        blocks = "|".join(map(str, range(count))) if 0 < count <= MOST_BLOCKS else r"\d+"
        rules.append((rf"^blk\.({blocks}){EXPERTS}", CPU))
    devices = {native.device_name(device).decode(): device for device in native.devices()}
    overrides = (TensorOverride * (len(rules) + 1))()  # an empty one ends the list
    for override, (pattern, name) in zip(overrides, rules, strict=False):
        if name not in devices:
            raise CannotLoad(
                f"override_tensor names the device {name!r}, which is not here. Use one of "
                f"{', '.join(devices)}.",
                keys=["override_tensor"],
            )
        override.pattern = pattern.encode()
        override.buffer_type = native.device_buffer_type(devices[name])
    return overrides


def _load(path: Path, params: llama.llama_model_params) -> llama.llama_model_p:
    model = llama.llama_model_load_from_file(os.fsencode(path), params)
    if model is None:
        errors = native.take_errors()
        advice, *keys = _advice(errors)
        raise CannotLoad(f"llama.cpp cannot load {path}: {errors}. {advice}", keys=keys)
    return model


def _advice(errors: str) -> list[str]:
    """The way out, and then the YAML key that it names, if any."""
    if "unknown" in errors:
        return ["The model may be newer than this llama.cpp: upgrade Podium, or use another model."]
    if "regex" in errors.lower() or "regular expression" in errors:
        return ["Correct the pattern in override_tensor.", "override_tensor"]
    if "main_gpu" in errors:
        return ["Set main_gpu to one of the GPUs, which are counted from 0.", "main_gpu"]
    if "alloc" in errors or "out of memory" in errors:
        return [
            "It does not fit in memory: lower gpu_layers, or use a smaller quantisation.",
            "gpu_layers",
        ]
    return ["Download it again, or use another build of the model."]
