"""Whether to copy the weights into transparent huge pages instead of mapping the file.

One stream reads every weight for each token, and huge pages spare it most address look-ups. The
price is a copy at load, and memory that the kernel cannot drop.
"""

import os
from pathlib import Path

from backends.protocol import worker_pb2 as pb

KERNEL_SETTING = Path("/sys/kernel/mm/transparent_hugepage/enabled")
LARGEST_SHARE_OF_FREE_MEMORY = 0.25


def worth_copying(memory: pb.MemoryEstimate, free_ram: int) -> bool:
    roomy = memory.weights_bytes + memory.cache_bytes <= free_ram * LARGEST_SHARE_OF_FREE_MEMORY
    return roomy and not memory.gpu_bytes and _malloc_gives_huge_pages()


def _malloc_gives_huge_pages() -> bool:
    if not KERNEL_SETTING.exists():
        return False
    setting = KERNEL_SETTING.read_text(encoding="utf-8")
    asks = "glibc.malloc.hugetlb=1" in os.environ.get("GLIBC_TUNABLES", "")
    return "[always]" in setting or ("[madvise]" in setting and asks)
