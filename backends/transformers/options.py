"""The load options that this backend cannot honour, by their names in the YAML."""

from backends.protocol import worker_pb2 as pb
from backends.protocol.load_warnings import OptionWarning


def unhonoured(request: pb.LoadRequest) -> list[str]:
    placement, attention = request.placement, request.attention
    is_set = {
        "lora_adapter": bool(request.adapters),
        "mmproj": request.HasField("projector"),
        "cache_tokens": bool(request.batching.cache_tokens),
        "tensor_split": bool(placement.tensor_split),
        "mmap": placement.HasField("mmap") and not placement.mmap,
        "mmlock": placement.mlock,
        "no_kv_offloading": placement.cache_on_cpu,
        "flash_attention": attention.HasField("flash"),
        "cache_type_k": bool(attention.cache_type_k),
        "cache_type_v": bool(attention.cache_type_v),
        "rope_scaling": bool(attention.rope_scaling),
        "rope_freq_base": bool(attention.rope_freq_base),
        "rope_freq_scale": bool(attention.rope_freq_scale),
        "yarn_ext_factor": attention.HasField("yarn_ext_factor"),
        "yarn_attn_factor": attention.HasField("yarn_attn_factor"),
        "yarn_beta_fast": attention.HasField("yarn_beta_fast"),
        "yarn_beta_slow": attention.HasField("yarn_beta_slow"),
    }
    advice = "only the llama-cpp backend has it. Remove it, or use a GGUF file."
    return [
        OptionWarning(name, f"{name} was ignored: {advice}")
        for name, given in is_set.items()
        if given
    ]
