"""A GPTQ checkpoint runs on llama.cpp, from the GGUF that it is imported to."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from backends.registry import BackendEntry, find_backend, without_build
from gallery.errors import GalleryError
from gallery.importer.config import read_identity
from gallery.importer.gptq.settings import QUANTIZE_CONFIG, is_gptq, transformers_runs_gptq
from gallery.importer.kept import kept_import, source_files
from gallery.uris import hub_repository, projector_beside
from orchestrator.config.files import WatchedFiles
from orchestrator.config.schema.model import ModelConfig
from orchestrator.config.unused import without_keys

if TYPE_CHECKING:
    from orchestrator.config.sources import Model

_ENGINE = "llama-cpp"
# LocalAI's other backends that read GPTQ, and "" for a YAML that names none.
_GPTQ_BACKENDS = ("", "transformers", "vllm", "exllama", "exllama2", _ENGINE)


def with_gptq_backend(
    config: ModelConfig, folder: Path, files: WatchedFiles, attached: Sequence[BackendEntry]
) -> ModelConfig:
    """Before its URIs are resolved. Of a repository, only the name can tell that it is GPTQ."""
    written = config.parameters.model
    if _backend(config) == "autogptq":
        return config if _is_anothers(config, attached) else _on_llama_cpp(config)
    repository = "gptq" in written.lower() and hub_repository(written)
    is_fetched = repository and not files.exists(folder / written / "config.json")
    is_file = written.lower().endswith((".gguf", ".bin", ".safetensors"))
    is_left_to_worker = config.worker and not config.backend  # its engine may download it
    if is_fetched and not (is_file or is_left_to_worker) and _may_import(config, attached):
        return _on_llama_cpp(config)
    return config


def with_import(model: "Model", files: WatchedFiles, attached: Sequence[BackendEntry]) -> "Model":
    """The model as it is, unless its location is a folder to import."""
    source = Path(model.location)
    if not (source.is_absolute() and _may_import(model.config, attached)):
        return model
    # An answer of "no" holds only as long as these stay as they are.
    for name in ("config.json", QUANTIZE_CONFIG):
        files.watch(source / name)
    is_asked = without_build(str(model.raw.get("backend") or "")) == "autogptq"
    try:
        with files.reading():
            if not (source.is_dir() and (is_asked or is_gptq(source))):
                return model
            for path in (source, *source_files(source)):
                files.watch(path)
            kept = kept_import(source, model.config.autogptq.model_base_name or "", model.folder)
    except OSError:
        return model
    files.exists(kept.stamp)
    config = _on_llama_cpp(model.config)
    with suppress(GalleryError, OSError):  # the import says what is wrong
        if not config.mmproj and read_identity(source).has_projector:
            config = config.model_copy(update={"mmproj": str(projector_beside(kept.path))})
    notices = tuple(without_keys(model.notices, ["quantization"]))
    return replace(model, config=config, location=str(kept.path), imported=kept, notices=notices)


def _backend(config: ModelConfig) -> str:
    return without_build(config.backend or "")


def _is_anothers(config: ModelConfig, attached: Sequence[BackendEntry]) -> bool:
    return bool(config.alias) or find_backend(config.backend or "", attached) in attached


def _may_import(config: ModelConfig, attached: Sequence[BackendEntry]) -> bool:
    backend = _backend(config)
    # A remote worker may have the package that this machine lacks.
    if backend == "transformers" and (config.worker or transformers_runs_gptq()):
        return False
    return backend in _GPTQ_BACKENDS and not _is_anothers(config, attached)


def _on_llama_cpp(config: ModelConfig) -> ModelConfig:
    """`cuda:0` was the default, and so says nothing that should hold on a machine with no GPU."""
    device = (config.autogptq.device or "").strip().lower()
    changes: dict[str, object] = {"backend": _ENGINE}
    if device == "cpu" and config.gpu_layers is None:
        changes["gpu_layers"] = 0
    elif (gpu := re.fullmatch(r"(?:cuda:)?([1-9]\d?)", device)) and config.main_gpu is None:
        changes["main_gpu"] = int(gpu[1])
    return config.model_copy(update=changes)
