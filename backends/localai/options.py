"""From the contract's requests to LocalAI's options."""

import base64
import json
from pathlib import Path
from typing import Any

from google.protobuf import json_format

from backends.localai.token_limit import CONTEXT_SIZE
from backends.machine import usable_cores
from backends.protocol import localai_pb2 as localai
from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import CannotLoad

# LocalAI's defaults, which its backends count on.
BATCH_TOKENS, ALL_LAYERS = 512, 99_999_999

# YAML keys that only such a backend acts on, each with its field.
PASSED_KEYS = {
    "cfg_scale": "cfg_scale",
    "cuda": "cuda",
    "diffusers.cuda": "cuda",
    "diffusers.pipeline_type": "pipeline_type",
    "diffusers.scheduler_type": "scheduler_type",
    "dtype": "dtype",
    "gpu_memory_utilization": "gpu_memory_utilization",
    "low_vram": "low_vram",
    "max_model_len": "max_model_len",
    "numa": "numa",
    "overrides": "overrides",
    "parameters.tokenizer": "tokenizer",
    "quantization": "quantization",
    "tensor_parallel_size": "tensor_parallel_size",
}
VOICE_KEYS = ("tts.audio_path", "tts.vall-e.audio_path", "vall-e.audio_path")


def model_options(request: pb.LoadRequest, folder: Path) -> localai.ModelOptions:
    config = json.loads(request.config_json or "{}")
    placement, attention = request.placement, request.attention
    path = folder / request.model
    first, *_ = request.adapters or [pb.Adapter()]
    all_layers = placement.gpu_layers < 0 or not placement.HasField("gpu_layers")
    options = localai.ModelOptions(
        model=str(path.relative_to(folder) if path.is_relative_to(folder) else path),
        model_file=str(path),
        model_path=str(folder),
        context_size=request.context_size or CONTEXT_SIZE,
        threads=request.threads or usable_cores(),
        n_batch=request.batching.batch_tokens or BATCH_TOKENS,
        embeddings=request.task == pb.TASK_EMBED,
        reranking=request.task == pb.TASK_RERANK,
        n_gpu_layers=ALL_LAYERS if all_layers else placement.gpu_layers,
        main_gpu=str(placement.main_gpu) if placement.HasField("main_gpu") else "",
        tensor_split=",".join(f"{share:g}" for share in placement.tensor_split),
        mmap=placement.mmap or not placement.HasField("mmap"),
        mlock=placement.mlock,
        no_kv_offload=placement.cache_on_cpu,
        f16_memory=placement.half_precision,
        flash_attention=("off", "on")[attention.flash] if attention.HasField("flash") else "auto",
        cache_type_key=attention.cache_type_k,
        cache_type_value=attention.cache_type_v,
        rope_scaling=("", "none", "linear", "yarn")[attention.rope_scaling],
        rope_freq_base=attention.rope_freq_base,
        rope_freq_scale=attention.rope_freq_scale,
        lora_adapter=first.path,
        lora_scale=first.scale,
        lora_adapters=[adapter.path for adapter in request.adapters[1:]],
        lora_scales=[adapter.scale for adapter in request.adapters[1:]],
        draft_model=request.drafting.model,
        mmproj=request.projector.path,
        # It is absolute, as backends differ in where they look for a relative one.
        audio_path=request.reference_voice,
        type=request.model_class,
        trust_remote_code=request.trust_remote_code,
        options=request.options,
        engine_args=json.dumps(config["engine_args"]) if config.get("engine_args") else "",
    )
    for key, field in PASSED_KEYS.items():
        if (value := _look_up(config, key)) is not None:
            try:
                json_format.ParseDict({field: value}, options)
            except json_format.ParseError:
                raise CannotLoad(f"{key} cannot be {value!r}. Correct it in the YAML.") from None
    return options


def speech_language(request: pb.LoadRequest) -> str:
    """For requests that name none, as OpenAI's clients cannot. Multilingual models demand one."""
    return str(_look_up(json.loads(request.config_json or "{}"), "parameters.language") or "")


def written_voice(request: pb.LoadRequest) -> str:
    config = json.loads(request.config_json or "{}")
    return str(next(filter(None, (_look_up(config, key) for key in VOICE_KEYS)), ""))


def _look_up(config: Any, dotted_key: str) -> Any:
    for step in dotted_key.split("."):
        config = config.get(step) if isinstance(config, dict) else None
    return config


def predict_options(
    request: pb.GenerateRequest, loaded: localai.ModelOptions, max_tokens: int = 0
) -> localai.PredictOptions:
    sampling, chat = request.sampling, request.chat
    return localai.PredictOptions(
        model_identity=loaded.model,
        threads=loaded.threads,
        prompt=request.text,
        use_tokenizer_template=request.HasField("chat"),
        messages=map(_message, chat.messages),
        images=_encoded(request, pb.MEDIA_KIND_IMAGE),
        audios=_encoded(request, pb.MEDIA_KIND_AUDIO),
        tools=chat.tools_json,
        tool_choice='"auto"' if chat.tools_json else "",
        metadata=_metadata(chat.template_variables_json),
        tokens=request.max_tokens or max_tokens,
        stop_prompts=request.stop,
        seed=sampling.seed % 2**31,
        temperature=sampling.temperature,
        # Backends read a temperature of 0 as "not set", and then apply their own.
        top_k=sampling.top_k if sampling.temperature else 1,
        top_p=sampling.top_p,
        min_p=sampling.min_p,
        typical_p=sampling.typical_p,
        penalty=sampling.repeat_penalty,
        repeat=sampling.repeat_last_n,
        presence_penalty=sampling.presence_penalty,
        frequency_penalty=sampling.frequency_penalty,
        mirostat=sampling.mirostat,
        mirostat_tau=sampling.mirostat_tau,
        mirostat_eta=sampling.mirostat_eta,
        logit_bias=json.dumps(dict(sampling.logit_bias)) if sampling.logit_bias else "",
        ignore_eos=sampling.ignore_eos,
    )


def _encoded(request: pb.GenerateRequest, kind: pb.MediaKind.ValueType) -> list[str]:
    return [base64.b64encode(media.data).decode() for media in request.media if media.kind == kind]


def _message(message: pb.ChatMessage) -> localai.Message:
    return localai.Message(
        role=message.role,
        content=message.content,
        name=message.name,
        reasoning_content=message.reasoning,
        tool_calls=message.tool_calls_json,
        tool_call_id=message.tool_call_id,
    )


def _metadata(variables_json: str) -> dict[str, str]:
    if not (variables := json.loads(variables_json or "{}")):
        return {}
    metadata = {"chat_template_kwargs": variables_json}
    if "enable_thinking" in variables:
        metadata["enable_thinking"] = json.dumps(bool(variables["enable_thinking"]))
    if "reasoning_effort" in variables:
        metadata["reasoning_effort"] = str(variables["reasoning_effort"])
    return metadata
