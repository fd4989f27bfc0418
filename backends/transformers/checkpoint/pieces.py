"""The exact bytes of each token. A tokenizer's own decode gives only whole characters."""

import json
import re
from collections.abc import Callable
from typing import Any

from transformers import PreTrainedTokenizerBase

from backends.skeleton.errors import CannotLoad

PieceDecoder = Callable[[str], bytes]

BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")

# Byte-level BPE writes a visible byte as itself, and the others in order from U+0100 on.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_INVISIBLE = [byte for byte in range(0x100) if byte not in _VISIBLE]
BYTE_OF_LETTER = {chr(byte): byte for byte in _VISIBLE} | {
    chr(0x100 + n): byte for n, byte in enumerate(_INVISIBLE)
}


def read_pieces(tokenizer: PreTrainedTokenizerBase, width: int) -> list[bytes]:
    """One piece for each logit. Those that only pad the output layer are empty."""
    to_bytes = _piece_decoder(tokenizer)
    pieces = {token: to_bytes(text) for text, token in tokenizer.get_vocab().items()}
    for token, added in tokenizer.added_tokens_decoder.items():
        if added.special or to_bytes is _spell_byte_level:
            pieces[token] = added.content.encode()
    return [pieces.get(token, b"") for token in range(width)]


def _piece_decoder(tokenizer: PreTrainedTokenizerBase) -> PieceDecoder:
    if hasattr(tokenizer, "sp_model") or hasattr(tokenizer, "spm_target"):
        return _with_byte_fallback(lambda text: text.replace("▁", " ").encode())
    if not tokenizer.is_fast:
        raise CannotLoad(
            f"The model's {type(tokenizer).__name__} does not tell which bytes its tokens stand "
            "for. Use a checkpoint with a tokenizer.json or a SentencePiece model."
        )
    backend = tokenizer.backend_tokenizer
    steps = _step_types(json.loads(backend.to_str())["decoder"])
    if "ByteLevel" in steps:
        return _spell_byte_level
    to_bytes = _between_neighbours(backend.decoder.decode if steps else " ".join)
    return _with_byte_fallback(to_bytes) if "ByteFallback" in steps else to_bytes


def _step_types(decoder: dict[str, Any] | None) -> set[str]:
    if decoder is None:
        return set()
    return {decoder["type"]}.union(*map(_step_types, decoder.get("decoders", ())))


def _spell_byte_level(text: str) -> bytes:
    try:
        return bytes(BYTE_OF_LETTER[letter] for letter in text)
    except KeyError:
        return text.encode()


def _between_neighbours(decode: Callable[[list[str]], str]) -> PieceDecoder:
    """Decoders trim spaces at the ends of a text, so a token is read from the middle of one."""
    before = decode(["a"])
    after = decode(["a", "a"]).removeprefix(before)
    return lambda text: decode(["a", text, "a"]).removeprefix(before).removesuffix(after).encode()


def _with_byte_fallback(to_bytes: PieceDecoder) -> PieceDecoder:
    def spell_or_byte(text: str) -> bytes:
        byte = BYTE_TOKEN.fullmatch(text)
        return bytes.fromhex(byte[1]) if byte else to_bytes(text)

    return spell_or_byte
