"""Small GGUF models with the architecture of a large family, and seeded random weights.

llama.cpp gives each the same kinds of cache as the real family. A greedy reply is an endless run of
lower-case letters that depends on the whole history, so a wrong cache shows. A byte is one token
and its value is its id, so any text tokenises as it was generated.

At the default width a model has a few MB. At 256 it has tens of MB, most of it experts if it has
any, and its rows are long enough for K-quants.
"""

import string

import gguf
import numpy as np

from tests.support.models.puppet import CHATML, add_vocab, byte_vocab, save

WIDTH, WINDOW = 64, 64
HEADS, KV_HEADS, HEAD_SIZE = 4, 2, 64
EXPERTS, EXPERTS_USED = 8, 2
CONV_KERNEL = 4
QUERY_GAIN = 2.5  # sharp attention keeps a reply out of loops
LOGIT_SPREAD = 6  # at temperature 1 a reply varies, and is still nearly always letters


class Blueprint:
    """Gathers a model's keys, without the architecture's prefix, and its tensors."""

    def __init__(self, width, seed):
        self.width = width
        self.random = np.random.default_rng(seed)
        self.tensors = {}
        self.keys = {
            "block_count": 0,
            "embedding_length": width,
            "feed_forward_length": 4 * width,
            "attention.head_count": HEADS,
            "attention.head_count_kv": KV_HEADS,
            "attention.key_length": HEAD_SIZE,
            "attention.value_length": HEAD_SIZE,
            "attention.layer_norm_rms_epsilon": 1e-6,
        }

    def matrix(self, *shape, gain=1.0):
        """Its output is `gain` times as large as its input, which is the last axis."""
        return self.random.standard_normal(shape, np.float32) * (gain * shape[-1] ** -0.5)

    def add_block(self, *parts):
        """A tensor whose name has no suffix is a weight; one that ends in "." has none."""
        block = self.keys["block_count"]
        self.keys["block_count"] += 1
        for part in parts:
            for name, values in part.items():
                full = name.removesuffix(".") if "." in name else f"{name}.weight"
                self.tensors[f"blk.{block}.{full}"] = values

    def norms(self, *names):
        return {name: np.ones(self.width) for name in names}

    def attention(self, head_size=HEAD_SIZE, query_parts=1):
        return {
            "attn_q": self.matrix(query_parts * HEADS * head_size, self.width, gain=QUERY_GAIN),
            "attn_k": self.matrix(KV_HEADS * head_size, self.width),
            "attn_v": self.matrix(KV_HEADS * head_size, self.width),
            # Attention averages its values, which would leave the history too faint to matter.
            "attn_output": self.matrix(self.width, HEADS * head_size, gain=2),
        }

    def feed_forward(self, size=None, suffix=""):
        size = size or self.keys["feed_forward_length"]
        return {
            f"ffn_gate{suffix}": self.matrix(size, self.width),
            f"ffn_up{suffix}": self.matrix(size, self.width),
            f"ffn_down{suffix}": self.matrix(self.width, size),
        }

    def experts(self):
        """Variations on one network: rounding may tip the router, and must not tip the reply."""
        size = 2 * self.width
        self.keys["expert_count"], self.keys["expert_used_count"] = EXPERTS, EXPERTS_USED
        self.keys["expert_feed_forward_length"] = size
        return {"ffn_gate_inp": self.matrix(EXPERTS, self.width)} | {
            name: common + self.matrix(EXPERTS, *common.shape, gain=0.01)
            for name, common in self.feed_forward(size, "_exps").items()
        }


def _head_norms(head_size=HEAD_SIZE, gain=1.0):
    return {"attn_q_norm": np.full(head_size, gain * QUERY_GAIN), "attn_k_norm": np.ones(head_size)}


def _qwen35(model):
    """Hybrid: three gated delta net layers, which keep a state, to each attention layer."""
    state, groups, heads = 64, 2, 4
    values, mixed = heads * state, (2 * groups + heads) * state
    model.keys |= {
        "full_attention_interval": 4,
        "rope.dimension_count": HEAD_SIZE // 4,
        "rope.dimension_sections": [3, 3, 2, 0],
        "ssm.conv_kernel": CONV_KERNEL,
        "ssm.group_count": groups,
        "ssm.inner_size": values,
        "ssm.state_size": state,
        "ssm.time_step_rank": heads,
    }

    def delta_net():
        return {
            "attn_qkv": model.matrix(mixed, model.width),
            "attn_gate": model.matrix(values, model.width),
            "ssm_conv1d": model.matrix(mixed, CONV_KERNEL),
            "ssm_alpha": model.matrix(heads, model.width),
            "ssm_beta": model.matrix(heads, model.width),
            "ssm_dt.bias": np.zeros(heads),
            "ssm_a.": -np.geomspace(1e-4, 1e-2, heads),  # each head forgets at its own pace
            "ssm_norm": np.ones(state),
            "ssm_out": model.matrix(model.width, values),
        }

    for mixer in [delta_net() for _ in range(3)] + [model.attention(query_parts=2) | _head_norms()]:
        model.add_block(
            model.norms("attn_norm", "post_attention_norm"), mixer, model.feed_forward()
        )


def _add_gemma_block(model, head_size=HEAD_SIZE, query_gain=1.0, attention_gain=0.5):
    model.add_block(
        model.norms("attn_norm", "ffn_norm", "post_ffw_norm"),
        {"post_attention_norm": np.full(model.width, attention_gain)},
        model.attention(head_size),
        _head_norms(head_size, query_gain),
        model.feed_forward(),
    )


def _gemma3(model):
    """Five sliding-window layers, then a full one."""
    model.keys["attention.sliding_window"] = WINDOW
    for _ in range(5):
        _add_gemma_block(model)
    _add_gemma_block(model, attention_gain=3)  # it alone sees the distant past


def _gemma4(model):
    """Sliding and full layers with unequal heads. The last two use the cache of earlier ones."""
    slides = [True, True, True, False, True, False]
    head_sizes = {True: HEAD_SIZE, False: 2 * HEAD_SIZE}
    model.keys |= {
        "attention.shared_kv_layers": 2,
        "attention.sliding_window": WINDOW,
        "attention.sliding_window_pattern": slides,
        "embedding_length_per_layer_input": 0,
    }
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        model.keys[key], model.keys[f"{key}_swa"] = head_sizes[False], head_sizes[True]
    model.tensors["rope_freqs.weight"] = np.ones(head_sizes[False] // 2)
    for head_size in map(head_sizes.get, slides):
        # This family leaves the scaling of attention scores to its weights.
        _add_gemma_block(model, head_size, query_gain=head_size**-0.5)


def _gpt_oss(model):
    """Experts, attention sinks, and a sliding window in every other layer."""
    model.keys["attention.sliding_window"] = WINDOW
    for _ in range(4):
        attention, experts = model.attention(), model.experts()
        biased = experts | {"attn_output": attention["attn_output"]}
        biases = {f"{name}.bias": np.zeros(weight.shape[:-1]) for name, weight in biased.items()}
        norms = model.norms("attn_norm", "post_attention_norm")
        model.add_block(norms, attention, {"attn_sinks": np.zeros(HEADS)}, experts, biases)


def _deepseek2(model):
    """Experts after one dense layer, and latent attention (MLA), which caches no values."""
    query_rank, latent, rotated = 64, 256, 32
    model.keys |= {
        "attention.head_count_kv": 1,
        "attention.key_length": latent + rotated,
        "attention.key_length_mla": HEAD_SIZE + rotated,
        "attention.kv_lora_rank": latent,
        "attention.q_lora_rank": query_rank,
        "attention.value_length": latent,
        "attention.value_length_mla": HEAD_SIZE,
        "expert_shared_count": 1,
        "leading_dense_block_count": 1,
        "rope.dimension_count": rotated,
    }

    def latent_attention():
        return {
            "attn_q_a": model.matrix(query_rank, model.width),
            "attn_q_a_norm": np.ones(query_rank),
            "attn_q_b": model.matrix(HEADS * (HEAD_SIZE + rotated), query_rank, gain=QUERY_GAIN),
            "attn_kv_a_mqa": model.matrix(latent + rotated, model.width),
            "attn_kv_a_norm": np.ones(latent),
            "attn_k_b": model.matrix(HEADS, HEAD_SIZE, latent).swapaxes(1, 2),
            "attn_v_b": model.matrix(HEADS, HEAD_SIZE, latent),
            "attn_output": model.matrix(model.width, HEADS * HEAD_SIZE, gain=2),
        }

    norms = model.norms("attn_norm", "ffn_norm")
    model.add_block(norms, latent_attention(), model.feed_forward())
    for _ in range(3):
        experts = model.experts()
        shared = model.feed_forward(model.keys["expert_feed_forward_length"], "_shexp")
        model.add_block(norms, latent_attention(), experts, shared)


def _qwen3moe(model):
    """Experts, and full attention in every layer."""
    for _ in range(4):
        norms = model.norms("attn_norm", "ffn_norm")
        model.add_block(norms, model.attention(), _head_norms(), model.experts())


def _qwen3vl(model):
    """Dense, with M-RoPE: a position has an axis for time, and two for a picture's grid."""
    model.keys["rope.dimension_sections"] = [12, 10, 10, 0]
    for _ in range(2):
        norms = model.norms("attn_norm", "ffn_norm")
        model.add_block(norms, model.attention(), _head_norms(), model.feed_forward())


def _mamba2(model):
    """Recurrent: a state, and no attention at all."""
    inner, state, heads = 4 * model.width, 32, 8
    mixed = inner + 2 * state
    for key in ("attention.key_length", "attention.value_length", "attention.head_count_kv"):
        del model.keys[key]
    model.keys |= {
        "attention.head_count": 0,
        "feed_forward_length": 0,
        "ssm.conv_kernel": CONV_KERNEL,
        "ssm.group_count": 1,
        "ssm.inner_size": inner,
        "ssm.state_size": state,
        "ssm.time_step_rank": heads,
    }
    for _ in range(4):
        mixer = {
            "ssm_in": model.matrix(inner + mixed + heads, model.width),
            "ssm_conv1d": model.matrix(mixed, CONV_KERNEL),
            "ssm_conv1d.bias": np.zeros(mixed),
            "ssm_dt.bias": np.zeros(heads),
            "ssm_a.": -np.geomspace(1e-4, 1e-1, heads)[:, None],
            "ssm_d.": np.ones((heads, 1)),
            "ssm_norm": np.ones((1, inner)),
            "ssm_out": model.matrix(model.width, inner),
        }
        model.add_block(model.norms("attn_norm"), mixer)


BUILDERS = {
    "qwen35": _qwen35,
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "gpt-oss": _gpt_oss,
    "deepseek2": _deepseek2,
    "qwen3moe": _qwen3moe,
    "mamba2": _mamba2,
}
ARCHITECTURES = tuple(BUILDERS)
BUILDERS["qwen3vl"] = _qwen3vl  # only pictures tell it from the rest


def miniature_vocab():
    vocab = byte_vocab().with_user_defined("<think>", "</think>")
    return vocab.with_keys(eos_token_id="<|im_end|>")


def write_miniature(
    path,
    architecture,
    *,
    template=CHATML,
    seed=0,
    context_length=131072,
    width=WIDTH,
    metadata=None,
    vocab=None,
):
    """`metadata` adds or replaces GGUF keys, by their full names."""
    vocab, model = vocab or miniature_vocab(), Blueprint(width, seed)
    BUILDERS[architecture](model)
    model.keys["context_length"] = context_length

    vocab_size = len(vocab.keys["tokens"])
    embedding_gain = 1 if architecture.startswith("gemma") else width**0.5  # Gemma's graph does it
    model.tensors["token_embd.weight"] = model.matrix(vocab_size, width, gain=embedding_gain)
    model.tensors["output_norm.weight"] = np.ones(width)
    # Letters come in opposite pairs, so one always beats the zero of every other token.
    output = model.tensors["output.weight"] = np.zeros((vocab_size, width))
    letters = list(string.ascii_lowercase.encode())
    directions = model.matrix(len(letters) // 2, width, gain=LOGIT_SPREAD)
    output[letters] = np.concatenate([directions, -directions])

    writer = gguf.GGUFWriter(path, architecture)
    add_vocab(writer, vocab)
    if template is not None:
        writer.add_chat_template(template)
    keys = {f"{architecture}.{key}": value for key, value in model.keys.items()}
    for key, value in (keys | (metadata or {})).items():
        writer.kv_data[0].pop(key, None)
        writer.add_key_value(key, value, _value_type(key, value))
    for name, values in model.tensors.items():
        writer.add_tensor(name, np.ascontiguousarray(values, np.float32))
    save(writer)
    return path


def _value_type(key, value):
    """llama.cpp insists on unsigned counts and ids. Only the sampling keys are signed."""
    if type(value) is int and not key.startswith("general.sampling."):
        return gguf.GGUFValueType.UINT32
    return gguf.GGUFValueType.get_type(value)


def quantize(source, path, kind="Q4_0"):
    """`kind` is a name of llama-quantize's, such as Q4_K_M."""
    import llama_cpp

    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    assert llama_cpp.llama_model_quantize(bytes(source), bytes(path), params) == 0
    return path
