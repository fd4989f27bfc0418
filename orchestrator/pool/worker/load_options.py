"""From a model's YAML to the contract's LoadRequest."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from backends.protocol import worker_pb2 as pb
from backends.registry import BackendEntry, is_hub_id, without_build
from orchestrator.config.catalog import Model
from orchestrator.config.prompt_cache import PROMPT_CACHE_BYTES, own_cache_folder
from orchestrator.config.schema.model import ModelConfig
from orchestrator.config.settings import DEFAULTS

# Backend names that say what the model is for.
EMBEDDING_NAMES = ("bert-embeddings", "huggingface-embeddings", "sentencetransformers")
# No worker sees these, so an edit of one needs no new worker.
_PER_REQUEST = """chat_template_kwargs cutstrings description download_files extract_regex function
    grammar known_usecases license messages pinned reasoning reasoning_effort replicas roles
    stopwords system_message system_prompt template trimspace trimsuffix usage"""
CONTROLLER_KEYS = frozenset([*_PER_REQUEST.split(), *DEFAULTS])
NO_LIMIT = 2**63 - 1


@dataclass(frozen=True)
class LoadDefaults:
    """From the command line, for models whose YAML is silent."""

    threads: int | None = None
    context_size: int | None = None
    f16: bool = False
    external: tuple[BackendEntry, ...] = ()  # backends to try beside our own
    no_cpu_kernels: bool = False
    prompt_cache: Path | None = None
    prompt_cache_bytes: int = PROMPT_CACHE_BYTES
    context_within_training: bool = False  # `context_size` is for only those that reach so far


def load_request(model: Model, defaults: LoadDefaults) -> pb.LoadRequest:
    """Protobuf takes None for a field that is not set."""
    config, voice = model.config, model.reference_voice
    return pb.LoadRequest(
        model=model.location if is_hub_id(model.location) else str(model.folder / model.location),
        task=_task(model),
        config_json=json.dumps(_config(model), sort_keys=True, default=str),
        context_size=config.context_size or defaults.context_size or 0,
        context_within_training=_is_within_training(model, defaults),
        threads=config.threads or defaults.threads or 0,
        batching=pb.Batching(
            batch_tokens=config.parameters.batch or 0,
            parallel=config.parallel or 0,
            cache_tokens=config.cache_tokens or 0,
            checkpoint_bytes=_checkpoint_bytes(config.cache_ram),
        ),
        placement=_placement(config, defaults),
        attention=pb.Attention(
            flash={"on": True, "off": False}.get(config.flash_attention or "auto"),
            cache_type_k=config.cache_type_k or "",
            cache_type_v=config.cache_type_v or "",
            rope_scaling=pb.RopeScaling.Value(
                f"ROPE_SCALING_{(config.rope_scaling or 'unspecified').upper()}"
            ),
            rope_freq_base=config.parameters.rope_freq_base or 0,
            rope_freq_scale=config.parameters.rope_freq_scale or 0,
            yarn_ext_factor=config.yarn_ext_factor,
            yarn_attn_factor=config.yarn_attn_factor,
            yarn_beta_fast=config.yarn_beta_fast,
            yarn_beta_slow=config.yarn_beta_slow,
        ),
        adapters=[
            pb.Adapter(path=str(model.folder / path), scale=scale) for path, scale in config.loras
        ],
        model_class=config.type or "",
        trust_remote_code=config.trust_remote_code,
        options=config.options,
        no_cpu_kernels=defaults.no_cpu_kernels
        if config.cpu_kernels is None
        else not config.cpu_kernels,
        prompt_cache=_prompt_cache(model, defaults),
        drafting=pb.Drafting(
            off=not config.speculative,
            model=str(model.folder / config.draft_model) if config.draft_model else "",
        ),
        projector=_projector(model),
        reference_voice=str(model.folder / voice.name) if voice else "",
    )


def files_of(request: pb.LoadRequest) -> list[str]:
    """Those that a worker reads to load the model."""
    adapters = (adapter.path for adapter in request.adapters)
    paths = (request.model, request.projector.path, request.drafting.model, *adapters)
    return list(filter(None, paths))


def _is_within_training(model: Model, defaults: LoadDefaults) -> bool:
    """Ollama caps each size in this way, so its layers and its variable may well give more."""
    if model.config.context_size:
        return ("context_size",) in model.layers
    return defaults.context_within_training


def _projector(model: Model) -> pb.Projector | None:
    if not (config := model.config).mmproj:
        return None
    path = str(model.folder / config.mmproj)
    return pb.Projector(path=path, max_image_tokens=config.image_max_tokens or 0)


def _placement(config: ModelConfig, defaults: LoadDefaults) -> pb.Placement:
    overrides = (item.rpartition("=") for item in config.override_tensor)
    return pb.Placement(
        gpu_layers=config.gpu_layers,
        main_gpu=config.main_gpu,
        tensor_split=config.tensor_split,
        mmap=config.mmap,
        mlock=config.mmlock,
        cache_on_cpu=config.no_kv_offloading,
        half_precision=defaults.f16 if config.f16 is None else config.f16,
        full_precision=config.f16 is False,
        cpu_moe_layers=-1 if config.cpu_moe else config.n_cpu_moe,
        tensor_overrides=[
            pb.TensorOverride(pattern=pattern, device=device) for pattern, _, device in overrides
        ],
    )


def _prompt_cache(model: Model, defaults: LoadDefaults) -> pb.PromptCache | None:
    if (folder := own_cache_folder(model) or defaults.prompt_cache) is None:
        return None
    return pb.PromptCache(
        folder=str(folder),
        max_bytes=min(defaults.prompt_cache_bytes or NO_LIMIT, NO_LIMIT),
        with_replies=model.config.prompt_cache_all,
        read_only=model.config.prompt_cache_ro,
    )


def _checkpoint_bytes(cache_ram: int | None) -> int | None:
    if cache_ram is None:
        return None
    return NO_LIMIT if cache_ram < 0 else cache_ram * 2**20


def _task(model: Model) -> pb.Task.ValueType:
    config = model.config
    backend = without_build(config.backend or "")
    if config.reranking or backend == "rerankers":
        return pb.TASK_RERANK
    embeds = config.embeddings or backend in EMBEDDING_NAMES
    return pb.TASK_EMBED if embeds else pb.TASK_UNSPECIFIED


def _config(model: Model) -> dict[str, Any]:
    """Two keys that no worker gets also say that a model sees."""
    sees = "vision" in model.config.known_usecases or model.config.template.multimodal
    return ({"known_input_modalities": ["image"]} if sees else {}) | _for_the_worker(model.raw)


def _for_the_worker(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _for_the_worker(value) if key == "parameters" and value else value
        for key, value in config.items()
        if key not in CONTROLLER_KEYS
    }
