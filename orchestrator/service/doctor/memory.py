"""Checks that a model fits in memory, by its worker's estimate."""

from backends.protocol import worker_pb2 as pb
from backends.protocol.memory import gpus_of, ram_bytes, total_bytes
from orchestrator.config.catalog import Model
from orchestrator.service.doctor.findings import Finding, error, place_of


def needed_bytes(estimate: pb.MemoryEstimate) -> int:
    return ram_bytes(estimate)


def format_bytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def check_memory(
    model: Model, estimate: pb.MemoryEstimate, available: int, held_on_gpus: int = 0
) -> list[Finding]:
    """`held_on_gpus` is what loaded models would give back."""
    needed = needed_bytes(estimate)
    if needed <= available:
        return _check_gpus(model, estimate, held_on_gpus)
    if needed - estimate.cache_bytes - estimate.compute_bytes >= available:
        place, advice = place_of(model, "parameters", "model"), "Use a smaller quantisation."
    else:
        key = "cache_tokens" if model.config.cache_tokens else "context_size"
        place, advice = place_of(model, key), f"Lower {key}."
    elsewhere = total_bytes(estimate) - needed
    on_gpu = f", less {format_bytes(elsewhere)} on the GPU" if elsewhere else ""
    message = (
        f"It needs {format_bytes(needed)} ({format_bytes(estimate.weights_bytes)} of weights, "
        f"{format_bytes(estimate.compute_bytes)} of working buffers and "
        f"{format_bytes(estimate.cache_bytes)} for a cache of "
        f"{estimate.allocated_tokens or estimate.cache_tokens:,} tokens"
        f"{on_gpu}), but {format_bytes(available)} are available. {advice}"
    )
    return [error(model, "does_not_fit", place, message)]


def _check_gpus(model: Model, estimate: pb.MemoryEstimate, held: int) -> list[Finding]:
    """Only a placement from the YAML can be too large: any other is fitted."""
    return [
        error(
            model,
            "does_not_fit",
            place_of(model, "gpu_layers"),
            f"It needs {format_bytes(gpu.used_bytes)} on {gpu.name} ({estimate.placement}), but "
            f"{format_bytes(gpu.free_bytes + held)} are available. Remove or lower gpu_layers.",
        )
        for gpu in gpus_of(estimate)
        if gpu.used_bytes > gpu.free_bytes + held
    ]
