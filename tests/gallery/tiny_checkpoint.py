"""A Llama checkpoint of a few hundred kB, written without torch."""

import json

import numpy as np
from gguf.vocab import bytes_to_unicode

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
WORDS = [*bytes_to_unicode().values(), "he", "Ġt", "Ġthe"]
BEGIN, END, TOOL, VOCAB_SIZE = len(WORDS), len(WORDS) + 1, len(WORDS) + 2, 288
TEMPLATE = "{% for m in messages %}{{ m.content }}<end>{% endfor %}"

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "tie_word_embeddings": True,
}
TOKENIZER = {
    "added_tokens": [
        {"id": BEGIN, "content": "<begin>", "special": True},
        {"id": END, "content": "<end>", "special": True},
        {"id": TOOL, "content": "<tool>", "special": False},
    ],
    "pre_tokenizer": BYTE_LEVEL,
    "model": {
        "type": "BPE",
        "vocab": {word: index for index, word in enumerate(WORDS)},
        "merges": ["h e", "Ġ t", "Ġt he"],
    },
}
SHAPES = {
    "model.embed_tokens.weight": (VOCAB_SIZE, 64),
    "model.norm.weight": (64,),
    "model.layers.0.input_layernorm.weight": (64,),
    "model.layers.0.post_attention_layernorm.weight": (64,),
    "model.layers.0.self_attn.q_proj.weight": (64, 64),
    "model.layers.0.self_attn.k_proj.weight": (32, 64),
    "model.layers.0.self_attn.v_proj.weight": (32, 64),
    "model.layers.0.self_attn.o_proj.weight": (64, 64),
    "model.layers.0.mlp.gate_proj.weight": (96, 64),
    "model.layers.0.mlp.up_proj.weight": (96, 64),
    "model.layers.0.mlp.down_proj.weight": (64, 96),
}


def random_weights():
    generator = np.random.default_rng(0)
    return {name: generator.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}


def write_checkpoint(folder):
    folder.mkdir(parents=True)
    settings = {"bos_token": "<begin>", "eos_token": "<end>", "chat_template": TEMPLATE}
    update_json(folder / "config.json", **CONFIG)
    update_json(folder / "tokenizer.json", **TOKENIZER)
    update_json(folder / "tokenizer_config.json", **settings)
    write_weights(folder / "model.safetensors", random_weights())
    return folder


def write_weights(path, weights):
    header, data = {}, bytearray()
    for name, values in weights.items():
        dtype = f"{values.dtype.kind.upper()}{values.dtype.itemsize * 8}"
        offsets = [len(data), len(data) + values.nbytes]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": offsets}
        data += values.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def update_json(path, **changes):
    content = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(content | changes))
