"""Prints the GPUs that one build of llama.cpp finds. It is a program, as a driver may crash it."""

import ctypes
import json
import os
import sys
from ctypes import c_char_p, c_int, c_size_t, c_void_p

GPU_TYPES = (1, 2)  # of ggml_backend_dev_type: discrete and integrated


def gpus_of(library: str) -> list[str]:
    llama = ctypes.CDLL(library)
    count = ctypes.CFUNCTYPE(c_size_t)(("ggml_backend_dev_count", llama))
    device_at = ctypes.CFUNCTYPE(c_void_p, c_size_t)(("ggml_backend_dev_get", llama))
    type_of = ctypes.CFUNCTYPE(c_int, c_void_p)(("ggml_backend_dev_type", llama))
    describe = ctypes.CFUNCTYPE(c_char_p, c_void_p)(("ggml_backend_dev_description", llama))
    llama.llama_backend_init()
    devices = [device_at(index) for index in range(count())]
    return [describe(one).decode(errors="replace") for one in devices if type_of(one) in GPU_TYPES]


if __name__ == "__main__":
    print(f"\n{json.dumps(gpus_of(sys.argv[1]))}", flush=True)
    os._exit(0)  # a driver may print, or crash, as it is unloaded
