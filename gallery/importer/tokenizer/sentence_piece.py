"""SentencePiece vocabularies, from tokenizer.model or from their form in tokenizer.json."""

import re
import struct
from collections import defaultdict
from pathlib import Path
from typing import Any

from gguf import TokenType
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from gallery.errors import GalleryError
from gallery.importer.config import unsupported
from gallery.importer.tokenizer.files import (
    ImportedVocabulary,
    TokenizerJson,
    TokenizerStep,
    VocabToken,
    flatten,
)

BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")

# Field numbers in sentencepiece_model.proto, a line for each message.
PIECES, TRAINER_SPEC, NORMALIZER_SPEC = 1, 2, 3
PIECE_TEXT, PIECE_SCORE, PIECE_TYPE = 1, 2, 3
MODEL_TYPE = 3
NORMALIZER_NAME, CHARACTER_MAP, ADD_DUMMY_PREFIX = 1, 2, 3

UNIGRAM, BPE = 1, 2
ALGORITHMS = {UNIGRAM: "Unigram", BPE: "BPE", 3: "word", 4: "character"}


class _Message:
    """A protobuf message read without its schema, which only the sentencepiece package ships."""

    def __init__(self, data: bytes) -> None:
        self.fields: dict[int, list[Any]] = defaultdict(list)
        message = Empty.FromString(data)
        for field in UnknownFieldSet(message):  # type: ignore[attr-defined]
            self.fields[field.field_number].append(field.data)

    def get(self, number: int, default: Any) -> Any:
        return self.fields.get(number, [default])[-1]


def read_sentencepiece_model(path: Path) -> ImportedVocabulary:
    not_sentencepiece = GalleryError(
        f"{path} is not a SentencePiece model. Fetch it again, or the model's tokenizer.json."
    )
    try:
        model = _Message(path.read_bytes())
        tokens = [_read_piece(_Message(piece)) for piece in model.fields[PIECES]]
        algorithm = _Message(model.get(TRAINER_SPEC, b"")).get(MODEL_TYPE, UNIGRAM)
        normalizer = _Message(model.get(NORMALIZER_SPEC, b""))
    except (DecodeError, TypeError, ValueError, struct.error) as error:
        raise not_sentencepiece from error
    if not tokens:  # much that is no protobuf parses as one
        raise not_sentencepiece
    if algorithm != BPE:
        raise unsupported(f"a SentencePiece tokenizer of type {ALGORITHMS.get(algorithm)}")
    if normalizer.get(CHARACTER_MAP, b""):
        name = normalizer.get(NORMALIZER_NAME, b"").decode()
        raise unsupported(f"the tokenizer's normaliser {name}")
    return _vocabulary(dict(enumerate(tokens)), bool(normalizer.get(ADD_DUMMY_PREFIX, True)))


def _read_piece(piece: _Message) -> VocabToken:
    (score,) = struct.unpack("<f", struct.pack("<I", piece.get(PIECE_SCORE, 0)))
    # GGUF took its token types from SentencePiece, numbers included.
    kind = TokenType(piece.get(PIECE_TYPE, TokenType.NORMAL))
    return VocabToken(str(piece.get(PIECE_TEXT, b""), "utf-8"), kind, score)


def read_sentencepiece_json(definition: TokenizerJson) -> ImportedVocabulary:
    steps = [*flatten(definition.normalizer), *flatten(definition.pre_tokenizer)]
    prefixes = [_adds_space_prefix(step) for step in steps]
    if not steps:
        raise unsupported("a BPE tokenizer that is neither byte-level nor SentencePiece")

    # llama.cpp joins the pair whose result scores highest, so an early merge is a high score.
    merges = definition.model.merge_lines
    ranks: dict[str, int] = {}
    for rank, merge in enumerate(merges):
        ranks.setdefault(merge.replace(" ", "", 1), rank)

    def token(text: str) -> VocabToken:
        if text == definition.model.unk_token:
            return VocabToken(text, TokenType.UNKNOWN)
        if definition.model.byte_fallback and BYTE_TOKEN.fullmatch(text):
            return VocabToken(text, TokenType.BYTE)
        return VocabToken(text, score=-float(ranks.get(text, len(merges))))

    tokens = {token_id: token(text) for text, token_id in definition.model.ids.items()}
    return _vocabulary(tokens, any(prefixes))


def _adds_space_prefix(step: TokenizerStep) -> bool:
    match step.type, step.options:
        case "Prepend", {"prepend": "▁"}:
            return True
        case "Replace", {"pattern": {"String": " "}, "content": "▁"}:
            return False
        case "Metaspace", {"replacement": "▁", "split": False}:
            return bool(step.options.get("prepend_scheme") != "never")
    raise unsupported(f"the tokenizer step {step}")


def _vocabulary(tokens: dict[int, VocabToken], add_space_prefix: bool) -> ImportedVocabulary:
    # Without them llama.cpp throws on the first character that the vocabulary lacks.
    if sum(token.type == TokenType.BYTE for token in tokens.values()) < 256:
        raise unsupported("a SentencePiece tokenizer without byte fallback")
    return ImportedVocabulary(model="llama", tokens=tokens, add_space_prefix=add_space_prefix)
