"""A BERT GGUF with random weights, whose tokens are the letters."""

from string import ascii_lowercase

import gguf
import numpy as np

from tests.support.models.puppet import save

WIDTH, POSITIONS = 32, 2048
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
TOKENS = [*SPECIAL, *ascii_lowercase, *(f"▁{letter}" for letter in ascii_lowercase)]


def write_tiny_bert(path, *, pooling=None, classifier=False, template=None):
    writer = gguf.GGUFWriter(path, "bert")
    writer.add_context_length(POSITIONS)
    writer.add_block_count(1)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(1)
    writer.add_layer_norm_eps(1e-12)
    writer.add_token_type_count(2)
    writer.add_causal_attention(False)
    if pooling:
        writer.add_pooling_type(gguf.PoolingType[pooling])
    if template:
        writer.add_chat_template([{"name": "rerank", "template": template}])
    writer.add_tokenizer_model("bert")
    writer.add_token_list(TOKENS)
    writer.add_token_types([3 if token in SPECIAL else 1 for token in TOKENS])
    for number, name in enumerate(("pad", "unk", "bos", "sep", "mask")):
        getattr(writer, f"add_{name}_token_id")(number)
    writer.add_add_eos_token(True)
    writer.add_add_sep_token(False)

    layer = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down")
    heights = {"token_embd": len(TOKENS), "position_embd": POSITIONS}
    heights |= {f"blk.0.{name}": WIDTH for name in layer}
    heights |= {"cls": WIDTH, "cls.output": 1} if classifier else {}
    random = np.random.default_rng(0)
    for name, height in heights.items():
        writer.add_tensor(f"{name}.weight", random.normal(0, 0.2, (height, WIDTH)).astype("f4"))
    for name in ("token_embd_norm", "blk.0.attn_output_norm", "blk.0.layer_output_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, "f4"))
        writer.add_tensor(f"{name}.bias", np.zeros(WIDTH, "f4"))
    save(writer)
    return path
