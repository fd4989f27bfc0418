"""The structs of ggml-backend-impl.h, as far as a fake GPU needs them."""

from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_char_p, c_int, c_int64, c_size_t
from ctypes import c_void_p as pointer

API_VERSION = 3
GPU, IGPU = 1, 2


def _untouched(names):
    return [(name, pointer) for name in names.split()]


class Tensor(Structure):
    _fields_ = (
        ("type", c_int),
        ("buffer", pointer),
        ("ne", c_int64 * 4),
        ("nb", c_size_t * 4),
        ("op", c_int),
    )


class Properties(Structure):
    _fields_ = (
        ("name", pointer),
        ("description", pointer),
        ("memory_free", c_size_t),
        ("memory_total", c_size_t),
        ("type", c_int),
        ("device_id", pointer),
        ("asynchronous", c_bool),
        ("host_buffer", c_bool),
        ("buffer_from_host_ptr", c_bool),
        ("events", c_bool),
        ("mmap_support", c_bool),
    )


class Buffer(Structure):
    _fields_ = (("free_buffer", CFUNCTYPE(None, pointer)),)


class BufferType(Structure):
    _fields_ = (
        ("get_name", CFUNCTYPE(pointer, pointer)),
        ("alloc_buffer", CFUNCTYPE(pointer, pointer, c_size_t)),
        *_untouched("alloc_buffer_n get_alignment get_max_size get_alloc_size get_alloc_size_n"),
        *_untouched("is_host device context"),
    )


class Backend(Structure):
    _fields_ = (
        ("guid", pointer),
        ("get_name", CFUNCTYPE(pointer, pointer)),
        ("other_functions", pointer * 15),
        *_untouched("device context"),
    )


class Device(Structure):
    _fields_ = (
        ("get_name", CFUNCTYPE(pointer, pointer)),
        ("get_description", CFUNCTYPE(pointer, pointer)),
        ("get_memory", CFUNCTYPE(None, pointer, POINTER(c_size_t), POINTER(c_size_t))),
        ("get_type", CFUNCTYPE(c_int, pointer)),
        ("get_props", CFUNCTYPE(None, pointer, POINTER(Properties))),
        ("init_backend", CFUNCTYPE(pointer, pointer, pointer)),
        ("get_buffer_type", CFUNCTYPE(pointer, pointer)),
        ("get_host_buffer_type", CFUNCTYPE(pointer, pointer)),
        *_untouched("buffer_from_host_ptr supports_op"),
        ("supports_buft", CFUNCTYPE(c_bool, pointer, pointer)),
        ("offload_op", CFUNCTYPE(c_bool, pointer, POINTER(Tensor))),
        *_untouched("event_new event_free event_synchronize reg context"),
    )


class Registry(Structure):
    _fields_ = (
        ("api_version", c_int),
        ("get_name", CFUNCTYPE(pointer, pointer)),
        ("get_device_count", CFUNCTYPE(c_size_t, pointer)),
        ("get_device", CFUNCTYPE(pointer, pointer, c_size_t)),
        ("get_proc_address", CFUNCTYPE(pointer, pointer, c_char_p)),
        ("context", pointer),
    )
