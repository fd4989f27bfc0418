"""The memory that a model would need, before it is downloaded.

Its YAML and the headers of its files go into a temporary folder. From there on, it is inspected and
judged by the doctor's own code.
"""

import asyncio
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from backends.machine import available_memory
from backends.protocol.memory import total_bytes
from backends.registry import BACKENDS, find_backend
from gallery.errors import GalleryError
from gallery.yaml_reader import dump_yaml
from orchestrator.config.catalog import Catalog, Model
from orchestrator.errors import PodiumError
from orchestrator.service.doctor.memory import check_memory, format_bytes, needed_bytes
from orchestrator.service.service import Service

if TYPE_CHECKING:
    from gallery.install.plan import InstallPlan

LLAMA_CPP = "llama-cpp"


@dataclass(frozen=True)
class MemoryForecast:
    summary: str
    fits: bool | None = None  # None if the header could not be read, and then the rest is too
    download_bytes: int | None = None
    memory_bytes: int | None = None  # in main memory, as the doctor counts it
    gpu_bytes: int | None = None
    available_bytes: int | None = None
    context_size: int | None = None
    context_reason: str | None = None
    placement: str | None = None


async def forecast_memory(plan: "InstallPlan", service: Service) -> MemoryForecast:
    external = [backend for backend in service.backends if backend not in BACKENDS]
    backend = find_backend(plan.backend or LLAMA_CPP, external)
    is_fetched = any(item.file.filename == plan.model_file for item in plan.downloads)
    if not (backend and backend.name == LLAMA_CPP and is_fetched):
        return MemoryForecast("Unknown. Only a GGUF file for llama-cpp can be sized beforehand.")
    with tempfile.TemporaryDirectory(prefix="podium-") as folder:
        try:
            model, download_bytes = await asyncio.to_thread(_stand_in, plan, Path(folder))
        except (GalleryError, PodiumError) as error:
            return MemoryForecast(f"Unknown. {error}".replace(f"{folder}/", ""))
        (facts,) = await service.inspect([model])
    if isinstance(facts, PodiumError):
        summary = f"It would not load here. {facts}".replace(f"{folder}/", "")
        return MemoryForecast(summary, False, download_bytes)

    workers = await service.workers()  # they would be evicted for it
    available = available_memory() + sum(worker.resident_bytes for worker in workers)
    held_on_gpus = sum(worker.gpu_bytes for worker in workers)
    faults = check_memory(model, facts.memory, available, held_on_gpus)
    needed = needed_bytes(facts.memory)
    on_gpus = total_bytes(facts.memory) - needed
    amount = format_bytes(needed) + (
        f", and {format_bytes(on_gpus)} on the GPU," if on_gpus else ""
    )
    verdict = (
        f"It does not fit here. {faults[0].message}"
        if faults
        else f"It fits here: {format_bytes(available)} are available."
    )
    return MemoryForecast(
        summary=f"{amount} at a context of {facts.context_size:,} tokens. {verdict}",
        fits=not faults,
        download_bytes=download_bytes,
        memory_bytes=needed,
        gpu_bytes=on_gpus,
        available_bytes=available,
        context_size=facts.context_size,
        context_reason=facts.context_reason or None,
        placement=facts.memory.placement or None,
    )


def _stand_in(plan: "InstallPlan", folder: Path) -> tuple[Model, int]:
    """The model as it would be installed, and the size of its GGUF files."""
    from gallery.transfer.gguf_header import copy_header  # httpx is slow to import

    named = (plan.model_file, plan.projector_file)
    size = sum(
        copy_header(item.file.uri, item.trust, folder / item.file.filename)
        for item in plan.downloads
        if item.file.filename in named or item.file.filename.lower().endswith(".gguf")
    )
    config = dump_yaml(plan.config | {"backend": LLAMA_CPP})
    # Under a name of its own, so that it cannot be written through a link to a user's file.
    with tempfile.NamedTemporaryFile(dir=folder, suffix=".yaml", delete=False) as file:
        file.write(config.encode())
    return Catalog(folder).get(plan.name), size
