"""Tiny GGUF models with random weights: what they say is noise, but depends on all the history."""

import gguf
import numpy as np

from tests.support.models.puppet import add_vocab, byte_vocab, save

WIDTH, LAYERS, HEADS = 64, 2, 2
TRAINED_CONTEXT = 2048
WINDOW = 24
ARCHITECTURES = ("llama", "gemma3", "mamba")  # full attention, sliding window, recurrent


def write_random_model(path, architecture="llama"):
    random = np.random.default_rng(0)
    vocab = byte_vocab()
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(TRAINED_CONTEXT)
    writer.add_block_count(LAYERS)
    writer.add_embedding_length(WIDTH)
    writer.add_layer_norm_rms_eps(1e-6)
    add_vocab(writer, vocab)

    layer = _mamba_layer(writer) if architecture == "mamba" else _attention_layer(writer)
    shapes = dict.fromkeys(("token_embd", "output"), (len(vocab.keys["tokens"]), WIDTH))
    shapes |= {"output_norm": (WIDTH,)}
    shapes |= {f"blk.{n}.{name}": shape for n in range(LAYERS) for name, shape in layer.items()}
    for name, shape in shapes.items():
        values = random.normal(0, 1.5 / np.sqrt(shape[-1]), shape)
        if name.endswith("norm"):
            values = np.ones(shape)
        elif name.endswith("ssm_a"):
            values = -np.abs(values) / 20  # a slow decay gives a long memory
        suffix = "" if name.endswith(("bias", "ssm_a", "ssm_d")) else ".weight"
        writer.add_tensor(name + suffix, values.astype(np.float32))
    save(writer)
    return path


def write_output_adapter(path, boosts, *, width=WIDTH):
    """A LoRA that adds `boosts`, times one number that depends on the prompt, to the logits."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_tensor("output.weight.lora_a", np.full((1, width), 0.25, np.float32))
    writer.add_tensor("output.weight.lora_b", np.array(boosts, np.float32)[:, None])
    save(writer)
    return path


def _attention_layer(writer):
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(1)
    writer.add_feed_forward_length(WIDTH)
    head = WIDTH // HEADS
    layer = dict.fromkeys(("attn_q", "attn_output", "ffn_gate", "ffn_up", "ffn_down"), (WIDTH,) * 2)
    layer |= dict.fromkeys(("attn_k", "attn_v"), (head, WIDTH))
    layer |= dict.fromkeys(("attn_norm", "ffn_norm"), (WIDTH,))
    if writer.arch == "gemma3":
        writer.add_sliding_window(WINDOW)
        writer.add_uint32("gemma3.attention.sliding_window_pattern", 2)
        layer |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), (head,))
        layer |= dict.fromkeys(("post_attention_norm", "post_ffw_norm"), (WIDTH,))
    return layer


def _mamba_layer(writer):
    inner, state, kernel, rank = 2 * WIDTH, 16, 4, 4
    writer.add_head_count(0)
    writer.add_feed_forward_length(0)
    writer.add_ssm_inner_size(inner)
    writer.add_ssm_state_size(state)
    writer.add_ssm_conv_kernel(kernel)
    writer.add_ssm_time_step_rank(rank)
    return {
        "attn_norm": (WIDTH,),
        "ssm_in": (2 * inner, WIDTH),
        "ssm_conv1d": (inner, kernel),
        "ssm_conv1d.bias": (inner,),
        "ssm_x": (rank + 2 * state, inner),
        "ssm_dt": (inner, rank),
        "ssm_dt.bias": (inner,),
        "ssm_a": (inner, state),
        "ssm_d": (inner,),
        "ssm_out": (WIDTH, inner),
    }
