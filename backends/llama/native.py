"""The ggml functions that llama-cpp-python does not bind, and llama.cpp's log."""

import ctypes
import logging
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import llama_cpp

from backends.protocol.channel import LLAMA_LOG_PREFIX
from backends.skeleton.errors import FatalError, WorkerError

log = logging.getLogger(__name__)


class GgufInitParams(ctypes.Structure):
    _fields_ = (("no_alloc", c_bool), ("ctx", c_void_p))


class StdMap(ctypes.Structure):
    """Room for a std::map that a function returns."""

    _fields_ = (("words", c_size_t * 6),)


def _bind(name: str, result: Any, *arguments: Any) -> Any:
    # A look-up in libllama also searches the ggml libraries that it links.
    return ctypes.CFUNCTYPE(result, *arguments)((name, llama_cpp.llama_cpp._lib))


gguf_init_from_file = _bind("gguf_init_from_file", c_void_p, c_char_p, GgufInitParams)
gguf_free = _bind("gguf_free", None, c_void_p)
gguf_get_n_kv = _bind("gguf_get_n_kv", c_int64, c_void_p)
gguf_find_key = _bind("gguf_find_key", c_int64, c_void_p, c_char_p)
gguf_get_key = _bind("gguf_get_key", c_char_p, c_void_p, c_int64)
gguf_get_kv_type = _bind("gguf_get_kv_type", c_int, c_void_p, c_int64)
gguf_get_val_str = _bind("gguf_get_val_str", c_char_p, c_void_p, c_int64)
gguf_get_val_data = _bind("gguf_get_val_data", c_void_p, c_void_p, c_int64)
gguf_get_arr_type = _bind("gguf_get_arr_type", c_int, c_void_p, c_int64)
gguf_get_arr_n = _bind("gguf_get_arr_n", c_size_t, c_void_p, c_int64)
gguf_get_arr_data = _bind("gguf_get_arr_data", c_void_p, c_void_p, c_int64)
gguf_get_arr_str = _bind("gguf_get_arr_str", c_char_p, c_void_p, c_int64, c_size_t)
gguf_get_data_offset = _bind("gguf_get_data_offset", c_size_t, c_void_p)
gguf_get_n_tensors = _bind("gguf_get_n_tensors", c_int64, c_void_p)
gguf_get_tensor_name = _bind("gguf_get_tensor_name", c_char_p, c_void_p, c_int64)
gguf_get_tensor_ne = _bind("gguf_get_tensor_ne", ctypes.POINTER(c_int64), c_void_p, c_int64)
gguf_get_tensor_offset = _bind("gguf_get_tensor_offset", c_size_t, c_void_p, c_int64)
gguf_get_tensor_size = _bind("gguf_get_tensor_size", c_size_t, c_void_p, c_int64)
gguf_get_tensor_type = _bind("gguf_get_tensor_type", c_int, c_void_p, c_int64)
ggml_row_size = _bind("ggml_row_size", c_size_t, c_int, c_int64)

device_count = _bind("ggml_backend_dev_count", c_size_t)
device_at = _bind("ggml_backend_dev_get", c_void_p, c_size_t)
device_name = _bind("ggml_backend_dev_name", c_char_p, c_void_p)
device_type = _bind("ggml_backend_dev_type", c_int, c_void_p)
device_buffer_type = _bind("ggml_backend_dev_buffer_type", c_void_p, c_void_p)
_device_memory = _bind("ggml_backend_dev_memory", None, c_void_p, *[POINTER(c_size_t)] * 2)
buffer_type_device = _bind("ggml_backend_buft_get_device", c_void_p, c_void_p)
buffer_type_is_host = _bind("ggml_backend_buft_is_host", c_bool, c_void_p)

# These are C++ functions of llama-ext.h, under the names that GCC and Clang both give them.
model_device_count = _bind("_Z21llama_model_n_devicesPK11llama_model", c_int, c_void_p)
model_device = _bind("_Z22llama_model_get_devicePK11llama_modeli", c_void_p, c_void_p, c_int)
memory_breakdown = _bind("_Z26llama_get_memory_breakdownPK13llama_context", StdMap, c_void_p)
operator_delete = _bind("_ZdlPv", None, c_void_p)

# These are called for every token of a vocabulary, and run twice as fast with no declared types.
token_to_piece = llama_cpp.llama_cpp._lib["llama_token_to_piece"]
token_attributes = llama_cpp.llama_cpp._lib["llama_vocab_get_attr"]

DEVICE_TYPE_GPU, DEVICE_TYPE_INTEGRATED_GPU = 1, 2
OMP_PAUSE_SOFT = 1


def devices() -> list[int]:
    return [device_at(index) for index in range(device_count())]


def device_memory(device: int) -> tuple[int, int]:
    """Free and total bytes."""
    free, total = c_size_t(), c_size_t()
    _device_memory(device, ctypes.byref(free), ctypes.byref(total))
    return free.value, total.value


def free_gpu_bytes() -> int:
    """Over all GPUs with memory of their own; 0 if there is none."""
    return sum(device_memory(one)[0] for one in devices() if device_type(one) == DEVICE_TYPE_GPU)


# ggml.h's numbering. The binding's own table is an older one.
_LEVELS = {1: logging.DEBUG, 2: logging.INFO, 3: logging.WARNING, 4: logging.ERROR}
_errors: deque[str] = deque(maxlen=4)
_is_quiet = ContextVar("is_quiet", default=False)


def _on_log(level: int, text: bytes, _: object) -> None:
    if _is_quiet.get() and _LEVELS.get(level) != logging.ERROR:
        return  # a dry run logs thousands of lines
    line = text.decode(errors="replace").rstrip()
    if line.strip(".") and not _is_quiet.get():  # a load prints its progress as dots
        log.log(_LEVELS.get(level, logging.INFO), "%s%s", LLAMA_LOG_PREFIX, line)
    if _LEVELS.get(level) == logging.ERROR:
        _errors.append(line)


log_callback = llama_cpp.llama_log_callback(_on_log)


def start() -> None:
    llama_cpp.llama_log_set(log_callback, c_void_p())
    llama_cpp.llama_backend_init()


@contextmanager
def quietly() -> Iterator[None]:
    """Logs nothing from this thread. Errors can still be taken."""
    before = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(before)


def release_threads() -> None:
    """Ends the OpenMP threads that this thread has computed with, if the build has any.

    Once a process has more of them than cores, even idle ones, libgomp sleeps at every barrier.
    """
    if pause := getattr(llama_cpp.llama_cpp._lib, "omp_pause_resource_all", None):
        pause(OMP_PAUSE_SOFT)


def check_decode(status: int) -> None:
    """Below -1 the device has failed, and on Metal every later call would fail too."""
    if status:
        kind = FatalError if status < -1 else WorkerError
        raise kind(f"llama_decode returned {status}: {take_errors()}.")


def take_errors() -> str:
    """What llama.cpp has logged as errors since the last call: its functions return only NULL."""
    errors = "; ".join(_errors) or "llama.cpp gave no reason"
    _errors.clear()
    return errors
