"""llama.cpp's own account of a context's memory, by device.

It comes as a std::map, for which there is no C function, so this walks the map's tree.
"""

import ctypes
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import llama_cpp as llama

from backends.llama import native
from backends.llama.devices import CPU, is_gpu


@dataclass(frozen=True)
class TreeLayout:
    """Offsets in machine words: of the root in the map, and of the rest in a node."""

    root: int
    left: int
    right: int
    entry: int
    map_words: int = 6  # the size of the map itself


LIBSTDCXX = TreeLayout(root=2, left=2, right=3, entry=4)
LIBCXX = TreeLayout(root=1, left=0, right=1, entry=4, map_words=3)
TREE_LAYOUT = LIBCXX if sys.platform == "darwin" else LIBSTDCXX
ENTRY_WORDS = 4  # a buffer type, and its bytes of weights, cache and compute buffers


@dataclass(frozen=True)
class Breakdown:
    """Bytes by the name of a device."""

    weights: Counter[str] = field(default_factory=Counter)
    cache: Counter[str] = field(default_factory=Counter)
    compute: Counter[str] = field(default_factory=Counter)
    mappable_bytes: int = 0  # weights that the CPU reads as the file has them, not repacked

    @property
    def total(self) -> Counter[str]:
        return self.weights + self.cache + self.compute

    def with_context(self, other: "Breakdown") -> "Breakdown":
        """The two share their weights."""
        cache, compute = self.cache + other.cache, self.compute + other.compute
        return Breakdown(self.weights, cache, compute, self.mappable_bytes)


def read_breakdown(context: llama.llama_context_p) -> Breakdown:
    entries = drain_map(native.memory_breakdown(context), TREE_LAYOUT)
    found, mappable_bytes = Breakdown(), 0
    for buffer_type, weights, cache, compute in entries:
        device = native.buffer_type_device(buffer_type)
        is_host = native.buffer_type_is_host(buffer_type)  # as a GPU's pinned buffers are too
        on_gpu = device and is_gpu(device) and not is_host
        name = native.device_name(device).decode() if on_gpu else CPU
        found.weights[name] += weights
        found.cache[name] += cache
        found.compute[name] += compute
        mappable_bytes += weights if is_host else 0
    return Breakdown(found.weights, found.cache, found.compute, mappable_bytes)


def drain_map(
    tree: ctypes.Structure, layout: TreeLayout, entry_words: int = ENTRY_WORDS
) -> Iterator[list[int]]:
    """Frees the nodes, as the map's destructor would."""
    pending = [tree.words[layout.root]]
    while pending:
        if address := pending.pop():
            node = list((ctypes.c_size_t * (layout.entry + entry_words)).from_address(address))
            native.operator_delete(address)
            pending += node[layout.left], node[layout.right]
            yield node[layout.entry :]
