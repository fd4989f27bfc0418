"""BERT's tokenizer."""

from dataclasses import dataclass
from pathlib import Path

from gguf import GGUFWriter, TokenType

from gallery.documents import read_json
from gallery.importer.config import unsupported
from gallery.importer.tokenizer.files import TokenizerJson

CONTINUATION = "##"


@dataclass(frozen=True)
class WordPiece:
    ids: dict[str, int]
    added: dict[str, TokenType]
    size: int
    unknown: str
    lowercase: bool
    strip_accents: bool

    def describe(self, writer: GGUFWriter) -> None:
        texts = [f"[PAD{number}]" for number in range(self.size)]
        types = [TokenType.UNUSED] * self.size
        for text, number in self.ids.items():
            texts[number] = text if text in self.added else _respelt(text)
            types[number] = self.added.get(text, TokenType.NORMAL)
        writer.add_tokenizer_model("bert")
        writer.add_token_list(texts)
        writer.add_token_types(list(map(int, types)))
        writer.add_bool("tokenizer.ggml.normalizer.lowercase", self.lowercase)
        writer.add_bool("tokenizer.ggml.normalizer.strip_accents", self.strip_accents)
        writer.add_bos_token_id(self.ids["[CLS]"])
        writer.add_sep_token_id(self.ids["[SEP]"])
        writer.add_unk_token_id(self.ids[self.unknown])
        # Left out, these would be ids 0 and 103, as in the first BERT.
        writer.add_pad_token_id(self.ids.get("[PAD]", self.ids[self.unknown]))
        writer.add_mask_token_id(self.ids.get("[MASK]", self.ids[self.unknown]))


def _respelt(piece: str) -> str:
    """llama.cpp marks the pieces that start a word, and not those that continue one."""
    return piece.removeprefix(CONTINUATION) if piece.startswith(CONTINUATION) else f"▁{piece}"


def read_word_piece(folder: Path, vocab_size: int) -> WordPiece:
    path = folder / "tokenizer.json"
    if not path.is_file():
        raise unsupported("a BERT model with no tokenizer.json")
    definition = read_json(TokenizerJson, path)
    model, normalizer = definition.model, definition.normalizer
    if model.continuing_subword_prefix != CONTINUATION or not model.ids:
        raise unsupported(f"a BERT model whose tokenizer is {model.type}, and not WordPiece")
    if not definition.pre_tokenizer or definition.pre_tokenizer.type != "BertPreTokenizer":
        raise unsupported(f"WordPiece with the pre-tokenizer {definition.pre_tokenizer}")
    if (
        not normalizer
        or normalizer.type != "BertNormalizer"
        or not all(normalizer.options.get(key) for key in ("clean_text", "handle_chinese_chars"))
    ):
        raise unsupported(f"WordPiece with the normaliser {normalizer}")

    ids = model.ids | {token.content: token.id for token in definition.added_tokens}
    unknown = model.unk_token or "[UNK]"
    if missing := {"[CLS]", "[SEP]", unknown} - ids.keys():
        raise unsupported(f"a WordPiece vocabulary without {min(missing)}")
    if max(ids.values()) >= vocab_size:
        raise unsupported(f"a tokenizer with more tokens than the model's {vocab_size}")
    added = {
        token.content: TokenType.CONTROL if token.special else TokenType.USER_DEFINED
        for token in definition.added_tokens
    }
    lowercase = bool(normalizer.options.get("lowercase"))
    strips = normalizer.options.get("strip_accents")
    return WordPiece(
        ids, added, vocab_size, unknown, lowercase, lowercase if strips is None else bool(strips)
    )
