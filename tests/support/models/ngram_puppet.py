"""Weights for a puppet that says a token more than once, as real replies do with their markers.

The state has one block for each of the last few tokens, and one for the next. Attention head `n`
copies the token `n` places back into block `n`, which it finds by RoPE alone. The feed-forward
layer has one unit for each place in the script, which fires on the tokens that lead up to it.
"""

from itertools import count

import numpy as np

HEAD_SIZE = 64
MIN_ORDER = 6  # so that the end of a prompt does not pass for a place in the script
ROPE_BASE = 10_000.0  # llama.cpp's default
CONSTANT, OTHER = 0, 1  # the first two dimensions of a block; the script's tokens follow


def ngram_weights(chain, vocab_size):
    """The tensors of a one-layer Llama that says `chain` after any prompt, and its head size."""
    slots = {token: slot for slot, token in enumerate(dict.fromkeys(chain), OTHER + 1)}
    assert max(slots.values()) < HEAD_SIZE, "the script has too many different pieces"
    order = next(n for n in count(MIN_ORDER) if len(set(_contexts(chain, n))) == len(chain) - 1)
    width, out = (order + 1) * HEAD_SIZE, order * HEAD_SIZE

    embeddings = np.zeros((vocab_size, width), np.float32)
    embeddings[:, CONSTANT] = 1
    embeddings[range(vocab_size), [slots.get(token, OTHER) for token in range(vocab_size)]] = 1
    output = np.zeros_like(embeddings)
    output[list(slots), [out + slot for slot in slots.values()]] = 8
    output[chain[0], CONSTANT] = 8  # it wins only where no unit fires

    gate, up = np.zeros((2, -(-len(chain) // 32) * 32, width), np.float32)
    down = np.zeros_like(gate.T, order="C")
    up[:, CONSTANT] = 1
    for unit, context in enumerate(_contexts(chain, order)):
        for back, token in enumerate(reversed(context)):
            gate[unit, back * HEAD_SIZE + slots[token]] = 40
        gate[unit, CONSTANT] = -40 * (len(context) - 0.5)
        # The script's first places have shorter contexts, which a longer match must outvote.
        down[out + slots[chain[unit + 1]], unit] = 2 ** len(context)

    def norm(num_ones):
        """Undoes RMS scaling for a state of that many ones."""
        return np.full(width, (num_ones / width) ** 0.5, np.float32)

    layer = _attention(order, width) | {"ffn_gate": gate, "ffn_up": up, "ffn_down": down}
    layer |= {"attn_norm": norm(2), "ffn_norm": norm(2 * order)}
    ends = {"token_embd": embeddings, "output": output, "output_norm": norm(width)}
    return ends | {f"blk.0.{name}": tensor for name, tensor in layer.items()}, HEAD_SIZE


def _contexts(chain, order):
    """What comes before each token but the first."""
    return [tuple(chain[max(0, end - order) : end]) for end in range(1, len(chain))]


def _attention(order, width):
    query, key, value = np.zeros((3, width, width), np.float32)
    angles = ROPE_BASE ** (-np.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
    for back in range(1, order):
        start, end = back * HEAD_SIZE, (back + 1) * HEAD_SIZE
        key[start:end:2, CONSTANT] = 1
        query[start:end:2, CONSTANT] = 200 * np.cos(-back * angles)
        query[start + 1 : end : 2, CONSTANT] = 200 * np.sin(-back * angles)
        value[start:end, :HEAD_SIZE] = np.eye(HEAD_SIZE)
    identity = np.eye(width, dtype=np.float32)
    return {"attn_q": query, "attn_k": key, "attn_v": value, "attn_output": identity}
