"""Opens a model's prompt cache on disk, under an identity of all that its cells depend on."""

from collections.abc import Callable
from pathlib import Path

import llama_cpp

from backends.llama.context import Context
from backends.llama.memory.sizing import ContextSizes
from backends.llama.model.header import GgufHeader, model_parts
from backends.llama.params import cache_type
from backends.protocol import worker_pb2 as pb
from backends.protocol.load_warnings import OptionWarning
from backends.text.prompt_cache.chain import BLOCK_TOKENS
from backends.text.prompt_cache.digests import file_digest, file_version
from backends.text.prompt_cache.disk_cache import DiskCache
from backends.text.prompt_cache.folder import CacheFolder

FORMAT = 1
# llama.cpp pools or compresses the cells of these, and cannot copy a range of them.
WITHOUT_BLOCKS = ("deepseek4", "deepseek41", "glm5-next", "kimi-k31", "qwen4exp")


def why_off(request: pb.LoadRequest, header: GgufHeader, sizes: ContextSizes) -> list[str]:
    """A warning, if a prompt cache was asked for that this model cannot have."""
    if not request.HasField("prompt_cache") or sizes.shape.pooling:
        return []
    off = "The prompt cache on disk is off"
    if header.architecture in WITHOUT_BLOCKS:
        message = f"{off}: llama.cpp cannot save a part of the cache of {header.architecture}."
        return [OptionWarning("prompt_cache_path", message)]
    if (sizes.is_recurrent or sizes.window) and not sizes.checkpoint_bytes:
        return [
            OptionWarning("cache_ram", f"{off}: this model needs checkpoints. Raise cache_ram.")
        ]
    return []


def file_versions(request: pb.LoadRequest) -> list[object]:
    return [path.is_file() and file_version(path) for path in _files(request)]


def open_prompt_cache(
    request: pb.LoadRequest,
    header: GgufHeader,
    sizes: ContextSizes,
    context: Context,
    loaded_versions: list[object],
    on_progress: Callable[[], None],
) -> DiskCache | None:
    """`loaded_versions` is what `file_versions` gave before the weights were read."""
    if not request.HasField("prompt_cache") or why_off(request, header, sizes):
        return None
    settings, attention = request.prompt_cache, pb.Attention()
    folder = CacheFolder(Path(settings.folder), settings.max_bytes)
    attention.CopyFrom(request.attention)
    cache_types = cache_type(attention.cache_type_k), cache_type(attention.cache_type_v)
    attention.cache_type_k = attention.cache_type_v = ""
    identity = (
        FORMAT,
        BLOCK_TOKENS,
        llama_cpp.__version__,
        [
            file_digest(path, folder, on_progress, read_only=settings.read_only)
            for path in _files(request)
        ],
        [adapter.scale for adapter in request.adapters],
        cache_types,
        attention.SerializeToString(deterministic=True),
        sizes.window,
        # LongRoPE picks its factors by the size of the cache.
        "rope_factors_long.weight" in header.tensor_names
        and sizes.shape.num_cells > header.size("rope.scaling.original_context_length"),
        request.no_cpu_kernels,
        bool(sizes.memory.gpus),  # which may decide on flash attention, and so on the layout
    )
    if file_versions(request) != loaded_versions:  # the digests are not those of what was loaded
        return None
    return DiskCache(settings, folder, repr(identity).encode(), context)


def _files(request: pb.LoadRequest) -> list[Path]:
    others = [*(adapter.path for adapter in request.adapters), request.projector.path]
    return [*model_parts(Path(request.model)), *map(Path, filter(None, others))]
