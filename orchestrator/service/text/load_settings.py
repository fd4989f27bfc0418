"""The settings that a model was loaded with, and whether each came from its YAML or a flag."""

from orchestrator.config.catalog import Model
from orchestrator.config.prompt_cache import own_cache_folder
from orchestrator.config.provenance import where_key
from orchestrator.config.settings import Setting, Settings
from orchestrator.pool.worker.client import Worker
from orchestrator.pool.worker.load_options import LoadDefaults

PLACEMENT_KEYS = (
    "gpu_layers",
    "tensor_split",
    "main_gpu",
    "cpu_moe",
    "n_cpu_moe",
    "override_tensor",
)
# Shown only if the YAML sets them.
OTHER_KEYS = ("cache_tokens", "cache_type_k", "cache_type_v", "cache_ram", "parallel")


def load_settings(model: Model, worker: Worker, defaults: LoadDefaults) -> Settings:
    config, facts = model.config, worker.facts
    backend_source = model.where("backend") if config.backend else "greedy loading"
    context = Setting(facts.context_size, _context_source(model, facts.context_size, defaults))
    settings = {"backend": Setting(worker.backend, backend_source), "context_size": context}
    if facts.context_reason:
        settings["context_reason"] = Setting(facts.context_reason, context.source)
    if facts.memory.placement:
        keys = [key for key in PLACEMENT_KEYS if getattr(config, key) not in (None, ())]
        source = where_key(model, keys[0]) if keys else "default"
        settings["placement"] = Setting(facts.memory.placement, source)
    from_flags = {
        "threads": Setting(defaults.threads or None, "--threads"),
        "f16": Setting(defaults.f16 or None, "--f16"),
        "cpu_kernels": Setting(False if defaults.no_cpu_kernels else None, "--no-cpu-kernels"),
    }
    for key in (*from_flags, *OTHER_KEYS):
        if (value := getattr(config, key)) is not None:
            settings[key] = Setting(value, where_key(model, key))
        elif key in from_flags and from_flags[key].value is not None:
            settings[key] = from_flags[key]
    if folder := own_cache_folder(model):
        settings["prompt_cache"] = Setting(str(folder), model.where("prompt_cache_path"))
    elif defaults.prompt_cache:
        settings["prompt_cache"] = Setting(str(defaults.prompt_cache), "--prompt-cache")
    return settings


def _context_source(model: Model, size: int, defaults: LoadDefaults) -> str:
    asked = model.config.context_size or defaults.context_size
    if not asked:
        return "default"
    if 0 < asked < size:
        return "a request's num_ctx"
    return model.where("context_size") if model.config.context_size else "--context-size"
