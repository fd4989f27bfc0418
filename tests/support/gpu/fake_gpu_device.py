"""ggml devices that behave as CUDA's do, and compute with the CPU backend's kernels."""

import ctypes
import math
import os
from ctypes import CFUNCTYPE, addressof, c_char_p, c_int, c_size_t, c_void_p

import fake_gpu_structs as structs
import llama_cpp
from fake_gpu_ledger import FOLDER_VARIABLE, Ledger

MIN_OFFLOADED_BATCH = 32


def bind(name, result, *arguments):
    return CFUNCTYPE(result, *arguments)((name, llama_cpp.llama_cpp._lib))


def forever(value):
    """ggml keeps its pointers for as long as the process lives, which is longer than modules do."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def c_string(text):
    return addressof(forever(ctypes.create_string_buffer(text.encode())))


def copy_of(kind, address):
    return forever(kind.from_buffer_copy(kind.from_address(address)))


def callback(kind, field, function):
    return forever(dict(kind._fields_)[field](function))


def implement(struct, **functions):
    for field, function in functions.items():
        setattr(struct, field, callback(type(struct), field, function))


op_name = bind("ggml_op_name", c_char_p, c_int)
proc_address = bind("ggml_backend_reg_get_proc_address", c_void_p, c_void_p, c_char_p)
CPU_REGISTRY = bind("ggml_backend_cpu_reg", c_void_p)()
CPU_ADDRESS = bind("ggml_backend_reg_dev_get", c_void_p, c_void_p, c_size_t)(CPU_REGISTRY, 0)
CPU = structs.Device.from_address(CPU_ADDRESS)
CPU_BUFFER_TYPE = structs.BufferType.from_address(CPU.get_buffer_type(CPU_ADDRESS))


class Gpu:
    def __init__(self, index, ledger, registry):
        self.index, self.ledger = index, ledger
        self.name = c_string(f"TEST{index}")
        self.description = c_string("Test GPU")
        self.type = structs.IGPU if ledger.unified else structs.GPU
        self.buffers = {}  # address: (size, the function that frees it)
        self.on_free = callback(structs.Buffer, "free_buffer", self.free)
        self.backend_name = callback(structs.Backend, "get_name", lambda _: self.name)

        self.device = copy_of(structs.Device, CPU_ADDRESS)
        self.device.reg = addressof(registry)
        self.device.buffer_from_host_ptr = None
        memory = self.buffer_type(self.name)
        memory.is_host = None
        implement(memory, alloc_buffer=self.allocate)
        # Pinned memory belongs to the GPU's device, but is main memory.
        pinned = None if ledger.unified else addressof(self.buffer_type(c_string("TEST_Host")))
        implement(
            self.device,
            get_name=lambda _: self.name,
            get_description=lambda _: self.description,
            get_memory=self.get_memory,
            get_type=lambda _: self.type,
            get_props=self.get_props,
            init_backend=self.init_backend,
            get_buffer_type=lambda _: addressof(memory),
            get_host_buffer_type=lambda _: pinned,
            supports_buft=lambda _, buffer_type: buffer_type == addressof(memory),
            offload_op=lambda _, tensor: batch_size(tensor[0]) >= MIN_OFFLOADED_BATCH,
        )

    def buffer_type(self, name):
        buffer_type = copy_of(structs.BufferType, addressof(CPU_BUFFER_TYPE))
        buffer_type.device = addressof(self.device)
        implement(buffer_type, get_name=lambda _: name)
        return buffer_type

    def get_memory(self, _, free, total):
        free[0], total[0] = self.ledger.free_bytes(self.index), self.ledger.sizes[self.index]

    def get_props(self, _, properties):
        properties[0] = structs.Properties(
            name=self.name,
            description=self.description,
            memory_free=self.ledger.free_bytes(self.index),
            memory_total=self.ledger.sizes[self.index],
            type=self.type,
            host_buffer=not self.ledger.unified,
            mmap_support=True,
        )

    def init_backend(self, device, parameters):
        address = CPU.init_backend(CPU_ADDRESS, parameters)
        backend = structs.Backend.from_address(address)
        backend.get_name, backend.device = self.backend_name, device
        return address

    def allocate(self, buffer_type, size):
        if not self.ledger.take(self.index, size):
            return None
        address = CPU_BUFFER_TYPE.alloc_buffer(buffer_type, size)
        if not address:
            self.ledger.give_back(self.index, size)
            return None
        self.buffers[address] = size, copy_of(structs.Buffer, address).free_buffer
        structs.Buffer.from_address(address).free_buffer = self.on_free
        return address

    def free(self, address):
        size, free_buffer = self.buffers.pop(address)
        free_buffer(address)
        self.ledger.give_back(self.index, size)


def batch_size(tensor):
    """For a large batch, a GPU borrows weights that are in main memory, which takes room on it."""
    sizes = {b"GET_ROWS": 0, b"MUL_MAT": tensor.ne[1]}
    sizes |= dict.fromkeys((b"MUL_MAT_ID", b"ROPE"), tensor.ne[2])
    return sizes.get(op_name(tensor.op), math.prod(tensor.ne[1:]))


def get_proc_address(_, name):
    """Threads can be set. As on CUDA, there is no abort callback and no repacking."""
    return proc_address(CPU_REGISTRY, name) if name == b"ggml_backend_set_n_threads" else None


def register():
    if structs.Registry.from_address(CPU_REGISTRY).api_version != structs.API_VERSION:
        raise ImportError("ggml's structs have changed: bring fake_gpu_structs.py up to date")
    ledger = Ledger(os.environ[FOLDER_VARIABLE])
    registry, name = forever(structs.Registry(api_version=structs.API_VERSION)), c_string("TEST")
    gpus = [Gpu(index, ledger, registry) for index in range(len(ledger.sizes))]
    implement(
        registry,
        get_name=lambda _: name,
        get_device_count=lambda _: len(gpus),
        get_device=lambda _, index: addressof(gpus[index].device),
        get_proc_address=get_proc_address,
    )
    bind("ggml_backend_register", None, c_void_p)(addressof(registry))
