"""Tiny real GGUF models that say a fixed script, so that any fault runs through llama.cpp.

A puppet is a lookup table dressed as a Llama: its one layer does nothing, so the next token depends
on the last one alone. Each piece of the script is followed by the next, the last by EOS, and any
other token by the first. So no piece should end the prompt. A script in which a piece comes back
gets the weights of `ngram_puppet.py`, which look further back.
"""

import copy
import functools

import gguf
import numpy as np
from gguf import TokenType
from gguf.vocab import bytes_to_unicode

from tests.support.models.gguf_metadata import read_metadata
from tests.support.models.ngram_puppet import ngram_weights
from tests.support.shared_data import shared

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
PREFIX = "tokenizer.ggml."
HEAD_SIZE = 32


class Vocab:
    """A GGUF's tokenizer keys, without their prefix. Its methods return changed copies."""

    def __init__(self, keys):
        self.keys = keys

    def with_tokens(self, kind, *texts):
        changed = self.copy()
        for text in texts:
            changed.keys["token_type"][changed.find_or_add(text)] = int(kind)
        return changed

    def with_control(self, *texts):
        return self.with_tokens(TokenType.CONTROL, *texts)

    def with_user_defined(self, *texts):
        return self.with_tokens(TokenType.USER_DEFINED, *texts)

    def with_keys(self, **keys):
        """A `..._token_id` may be given as the token's text."""
        changed = self.copy()
        for key, value in keys.items():
            changed.keys[key] = self.id_of(value) if key.endswith("_token_id") else value
        return changed

    def copy(self):
        return Vocab({key: copy.copy(value) for key, value in self.keys.items()})

    def id_of(self, text):
        return self.keys["tokens"].index(text)

    def find_or_add(self, text):
        if text not in self.keys["tokens"]:
            self.keys["tokens"].append(text)
            self.keys["token_type"].append(int(TokenType.NORMAL))
            self.keys.get("scores", []).append(-1e9)
        return self.id_of(text)

    def token_for(self, piece):
        """The id that stands for a piece of a script, which is added if need be."""
        tokens, kinds = self.keys["tokens"], self.keys["token_type"]
        if piece in tokens and kinds[self.id_of(piece)] != TokenType.NORMAL:
            return self.id_of(piece)
        if self.keys["model"] == "gpt2":
            raw = piece if isinstance(piece, bytes) else piece.encode()
            return self.find_or_add("".join(map(bytes_to_unicode().get, raw)))
        if isinstance(piece, bytes):
            return self.id_of(f"<0x{piece.hex().upper()}>")
        return self.find_or_add(piece.replace(" ", "▁"))


def bare_byte_vocab():
    """Byte-level BPE with no special token yet."""
    tokens = [bytes_to_unicode()[byte] for byte in range(256)] + ["ĠĠ"]
    keys = {"model": "gpt2", "pre": "gpt-2", "merges": ["Ġ Ġ"], "add_bos_token": False}
    return Vocab(keys | {"tokens": tokens, "token_type": [int(TokenType.NORMAL)] * len(tokens)})


def byte_vocab():
    """Byte-level BPE with ChatML's markers. Its EOS is <|endoftext|>, and it adds no BOS."""
    vocab = bare_byte_vocab().with_control("<|endoftext|>", "<|im_start|>", "<|im_end|>")
    return vocab.with_keys(bos_token_id="<|endoftext|>", eos_token_id="<|endoftext|>")


def sentencepiece_vocab():
    """SentencePiece with byte fallback, <s> and </s>. It adds BOS and a leading space."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
    kinds = [TokenType.UNKNOWN, *[TokenType.CONTROL] * 2, *[TokenType.BYTE] * 256, TokenType.NORMAL]
    keys = {"tokens": tokens, "token_type": list(map(int, kinds)), "scores": [0.0] * len(tokens)}
    return Vocab(keys | {"model": "llama"}).with_keys(bos_token_id="<s>", eos_token_id="</s>")


@functools.cache
def real_vocab(name):
    """falcon, phi-3, gpt-2 or llama-spm."""
    keys = read_metadata(shared(f"vocabs/{name}.gguf"))
    return Vocab({key.removeprefix(PREFIX): keys[key] for key in keys if key.startswith(PREFIX)})


def add_vocab(writer, vocab):
    for key, value in vocab.keys.items():
        is_id = key.endswith("_token_id")
        kind = gguf.GGUFValueType.UINT32 if is_id else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(PREFIX + key, value, kind)


def save(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_puppet(path, script, *, vocab=None, template=CHATML, loop=False, after=None, ngram=False):
    """`loop` repeats the script for ever. `after` maps further pieces to what follows them.

    With `ngram` it always looks further back, so that the prompt may end in one of its pieces.
    """
    vocab = (vocab or byte_vocab()).copy()
    chain = [vocab.token_for(piece) for piece in script]
    eos = vocab.keys["eos_token_id"]
    if ngram or len(set(chain)) < len(chain):
        assert (loop, after) == (False, None), "these need a script in which no piece comes back"
        tensors, head_size = ngram_weights([*chain, eos], len(vocab.keys["tokens"]))
    else:
        first = chain[0] if chain else eos
        successors = dict(zip(chain, [*chain[1:], first if loop else eos], strict=False))
        successors |= {vocab.token_for(a): vocab.token_for(b) for a, b in (after or {}).items()}
        tensors, head_size = _lookup_weights(first, successors, vocab), HEAD_SIZE

    num_units, width = tensors["blk.0.ffn_up"].shape
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(32768)
    writer.add_block_count(1)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(num_units)
    writer.add_head_count(width // head_size)
    writer.add_layer_norm_rms_eps(1e-6)
    add_vocab(writer, vocab)
    if template is not None:
        writer.add_chat_template(template)
    for name, tensor in tensors.items():
        writer.add_tensor(f"{name}.weight", tensor)
    save(writer)
    return path


def _lookup_weights(first, successors, vocab):
    # Dimension 0 means "any other token"; each token with a successor has one of its own.
    width = -(-(len(successors) + 1) // HEAD_SIZE) * HEAD_SIZE
    dimensions = np.zeros(len(vocab.keys["tokens"]), int)
    dimensions[list(successors)] = range(1, len(successors) + 1)
    output = np.zeros((len(dimensions), width), np.float16)
    output[[first, *successors.values()], range(len(successors) + 1)] = 8

    tensors = {"token_embd": np.eye(width, dtype=np.float16)[dimensions], "output": output}
    for norm in ("blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"):
        tensors[norm] = np.ones(width, np.float32)
    shapes = dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (width, width))
    shapes |= dict.fromkeys(("ffn_gate", "ffn_up"), (HEAD_SIZE, width))
    for name, shape in (shapes | {"ffn_down": (width, HEAD_SIZE)}).items():
        tensors[f"blk.0.{name}"] = np.zeros(shape, np.float32)
    return tensors
