"""What a projector can do, where it goes and what it takes there, all without its weights."""

import ctypes
import os
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from llama_cpp import mtmd_cpp as mtmd

from backends.llama import native
from backends.llama.devices import CPU, Gpu, is_gpu
from backends.llama.memory.breakdown import TREE_LAYOUT, drain_map
from backends.llama.memory.sizing import DEFAULT_BATCH_TOKENS
from backends.llama.model.header import GgufHeader, read_header
from backends.llama.projector.image_limit import library_limit
from backends.machine import usable_cores
from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import CannotLoad, MissingFile

KEYS = ["mmproj"]
WAY_OUT = "Set mmproj to the projector that was published with this model."
MOST_OF_A_GPU = 0.5  # the model's own layers need the rest more
# Embeddings are kept for a question that comes before its picture, where no prefix is shared.
KEPT_TOKENS, MOST_KEPT_BYTES = 8192, 256 * 2**20
FLOAT_BYTES = 4
PROBE_TOKENS = 64, 256


class _Usage(ctypes.Structure):
    _fields_ = (
        ("words", ctypes.c_size_t * TREE_LAYOUT.map_words),  # a std::map of bytes by device
        ("max_image_tokens", ctypes.c_int),  # -1 if the picture's size does not decide them
        ("is_non_causal", ctypes.c_bool),
    )


# A C++ function, under the name that GCC and Clang both give it.
_dry_run = ctypes.CFUNCTYPE(_Usage, ctypes.c_char_p, mtmd.mtmd_context_params)(
    ("_Z21mtmd_get_memory_usagePKc19mtmd_context_params", mtmd._libmtmd)
)


@dataclass(frozen=True)
class ProjectorPlan:
    header: GgufHeader
    threads: int
    batch_tokens: int
    kept_bytes: int
    max_image_tokens: int  # 0 leaves it to the projector, as does the next
    min_image_tokens: int = 0
    gpu: int | None = None
    memory: pb.MemoryEstimate = field(default_factory=pb.MemoryEstimate)

    @property
    def capabilities(self) -> list[pb.Capability.ValueType]:
        senses = mtmd.mtmd_get_cap_from_file(os.fsencode(self.header.path))
        return [pb.CAPABILITY_SEE] * senses.inp_vision + [pb.CAPABILITY_HEAR] * senses.inp_audio

    @property
    def params(self) -> mtmd.mtmd_context_params:
        params: mtmd.mtmd_context_params = mtmd.mtmd_context_params_default()
        params.use_gpu, params.device = self.gpu is not None, ctypes.c_void_p(self.gpu)
        params.n_threads, params.print_timings = self.threads, False
        params.image_min_tokens = self.min_image_tokens or -1
        params.image_max_tokens = library_limit(self.header, self.max_image_tokens) or -1
        return params


def plan_projector(request: pb.LoadRequest, model: GgufHeader) -> ProjectorPlan:
    mtmd.mtmd_log_set(native.log_callback, ctypes.c_void_p())
    header = _read_header(Path(request.projector.path))
    plan = ProjectorPlan(
        header,
        request.threads or usable_cores(),
        request.batching.batch_tokens or DEFAULT_BATCH_TOKENS,
        min(KEPT_TOKENS * FLOAT_BYTES * model.size("embedding_length"), MOST_KEPT_BYTES),
        max_image_tokens=0,
        gpu=_choose_gpu(request.placement),
    )
    used, usage = _measure(plan)
    limit = request.projector.max_image_tokens
    if usage.is_non_causal and (limit or usage.max_image_tokens) > plan.batch_tokens:
        limit = plan.batch_tokens
    if limit:
        plan = replace(plan, max_image_tokens=limit)
        try:
            used, usage = _measure(plan)
        except CannotLoad:  # the projector's own least number lies above it
            plan = replace(plan, min_image_tokens=1)
            used, usage = _measure(plan)
    used |= _at_full_size(plan, usage.max_image_tokens)
    gpu = None if plan.gpu is None else Gpu.measure(plan.gpu)
    if gpu:
        usable = gpu.usable_bytes(request.budget.reclaimable_bytes.get(gpu.name, 0))
        if used[gpu.name] > MOST_OF_A_GPU * usable:
            plan, gpu = replace(plan, gpu=None), None
            used = _measure(plan)[0] | _at_full_size(plan, usage.max_image_tokens)
    return replace(plan, memory=_estimate(plan, used, gpu))


def check_belongs(projector: GgufHeader, model: GgufHeader) -> None:
    """As far as the headers tell. Only llama.cpp's present converter writes the width reliably."""
    keys, wanted = projector.metadata, model.size("embedding_length")
    width = keys.get("clip.vision.projection_dim") or keys.get("clip.audio.projection_dim")
    if keys.get("general.type") == "mmproj" and width and width != wanted:
        raise CannotLoad(
            f"The projector {projector.path} does not belong to {model.path}: it gives embeddings "
            f"of width {width}, and the model takes {wanted}. {WAY_OUT}",
            keys=KEYS,
        )


def unusable(projector: GgufHeader) -> CannotLoad:
    errors = " ".join(native.take_errors().split())
    message = f"llama.cpp cannot use the projector {projector.path}: {errors}. {WAY_OUT}"
    return CannotLoad(message, keys=KEYS)


def _read_header(path: Path) -> GgufHeader:
    if not path.is_file():
        message = f"There is no projector {path}. Put it in the models folder, or correct mmproj."
        raise MissingFile(message, keys=KEYS)
    try:
        header = read_header(path)
    except CannotLoad as error:
        raise CannotLoad(f"The projector {error}", keys=KEYS) from error
    if not any(header.metadata.get(f"clip.has_{sense}_encoder") for sense in ("vision", "audio")):
        raise CannotLoad(f"{path} is no projector of pictures or sound. {WAY_OUT}", keys=KEYS)
    return header


def _choose_gpu(placement: pb.Placement) -> int | None:
    gpus = list(filter(is_gpu, native.devices()))
    if placement.HasField("gpu_layers") and not placement.gpu_layers:
        return None
    if any(shares := list(placement.tensor_split[: len(gpus)])):
        return gpus[shares.index(max(shares))]
    return gpus[placement.main_gpu] if placement.main_gpu < len(gpus) else None


def _measure(plan: ProjectorPlan) -> tuple[Counter[str], _Usage]:
    """Weights and working buffers together, by the name of a device."""
    with native.quietly():
        usage = _dry_run(os.fsencode(plan.header.path), plan.params)
    used: Counter[str] = Counter()
    for device, num_bytes in drain_map(usage, TREE_LAYOUT, entry_words=2):
        used[native.device_name(device).decode() if device and is_gpu(device) else CPU] += num_bytes
    if not used:
        raise unusable(plan.header)
    return used, usage


def _at_full_size(plan: ProjectorPlan, num_tokens: int) -> Counter[str]:
    """A dry run may try less than the largest picture, so this goes on from two small ones."""
    fewer, more = PROBE_TOKENS
    if num_tokens <= more:
        return Counter()
    probes = (replace(plan, max_image_tokens=count, min_image_tokens=1) for count in PROBE_TOKENS)
    try:
        (small, _), (large, _) = map(_measure, probes)
    except CannotLoad:  # it takes no picture that small
        return Counter()
    steps = (num_tokens - more) / (more - fewer)
    return large + Counter({name: int(size * steps) for name, size in (large - small).items()})


def _estimate(plan: ProjectorPlan, used: Counter[str], gpu: Gpu | None) -> pb.MemoryEstimate:
    total = used.total() + plan.kept_bytes
    weights_bytes = min(plan.header.weights_bytes, used.total())
    memory = pb.MemoryEstimate(
        weights_bytes=weights_bytes, compute_bytes=total - weights_bytes, projector_bytes=total
    )
    if gpu:
        memory.gpu_bytes = min(weights_bytes, used[gpu.name])
        memory.gpus.add(
            name=gpu.name,
            unified=gpu.unified,
            used_bytes=used[gpu.name],
            free_bytes=gpu.usable_bytes(),
        )
    return memory
