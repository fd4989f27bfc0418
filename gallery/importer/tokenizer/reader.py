"""A checkpoint's whole tokenizer: vocabulary, added tokens, special ids and chat templates."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from gguf import GGUFValueType, GGUFWriter, TokenType
from pydantic import NonNegativeInt, RootModel

from gallery.documents import read_json
from gallery.errors import GalleryError
from gallery.importer.config import Config, unsupported
from gallery.importer.tokenizer.byte_level import is_byte_level, read_byte_level
from gallery.importer.tokenizer.chat_templates import read_chat_templates
from gallery.importer.tokenizer.files import (
    AddedToken,
    ImportedVocabulary,
    TokenizerConfig,
    TokenizerJson,
    VocabToken,
)
from gallery.importer.tokenizer.sentence_piece import (
    read_sentencepiece_json,
    read_sentencepiece_model,
)
from gallery.importer.tokenizer.special_ids import SpecialIds, read_special_ids

log = logging.getLogger(__name__)

END_TOKENS_KEY = "podium.end_token_ids"


@dataclass(frozen=True)
class Tokenizer:
    vocabulary: ImportedVocabulary
    tokens: list[VocabToken]
    special: SpecialIds
    chat_templates: dict[str, str]

    def describe(self, writer: GGUFWriter) -> None:
        writer.add_tokenizer_model(self.vocabulary.model)
        writer.add_tokenizer_pre(self.vocabulary.pre)
        writer.add_token_list([token.text for token in self.tokens])
        writer.add_token_types([int(token.type) for token in self.tokens])
        if self.vocabulary.model == "llama":
            writer.add_token_scores([token.score for token in self.tokens])
        else:
            writer.add_token_merges(self.vocabulary.merges)
        writer.add_add_space_prefix(self.vocabulary.add_space_prefix)
        # For some pre-tokenizers llama.cpp would otherwise detokenise "a , b" as "a, b".
        writer.add_bool("tokenizer.ggml.clean_spaces", False)
        writer.add_chat_template(
            [{"name": name, "template": text} for name, text in self.chat_templates.items()]
        )
        self._describe_special_ids(writer)

    def _describe_special_ids(self, writer: GGUFWriter) -> None:
        special = self.special
        writer.add_bos_token_id(special.bos)
        writer.add_add_bos_token(special.add_bos)
        writer.add_add_eos_token(special.add_eos)
        if special.unknown is not None:
            writer.add_unk_token_id(special.unknown)
        if special.padding is not None:
            writer.add_pad_token_id(special.padding)
        # GGUF has three places for end tokens; our own key holds any number.
        places = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
        for add, token_id in zip(places, special.ends, strict=False):
            add(token_id)
        writer.add_key_value(END_TOKENS_KEY, special.ends, GGUFValueType.ARRAY, GGUFValueType.INT32)


def read_tokenizer(folder: Path, config: Config) -> Tokenizer:
    settings = read_json(TokenizerConfig, folder / "tokenizer_config.json")
    json_path = folder / "tokenizer.json"
    definition = read_json(TokenizerJson, json_path) if json_path.exists() else None

    vocabulary = _read_vocabulary(folder, definition)
    if vocabulary.model == "llama" and settings.add_prefix_space is not None:
        vocabulary = replace(vocabulary, add_space_prefix=settings.add_prefix_space)
    tokens = _list_tokens(vocabulary, _added_tokens(folder, settings, definition), config)
    special = read_special_ids(folder, config, settings, definition, tokens)
    return Tokenizer(vocabulary, tokens, special, read_chat_templates(folder, settings))


def _read_vocabulary(folder: Path, definition: TokenizerJson | None) -> ImportedVocabulary:
    model_path = folder / "tokenizer.model"
    if definition is None:
        if not model_path.exists():
            raise GalleryError(
                f"{folder} has neither tokenizer.json nor tokenizer.model. "
                "Copy them from the model that this one was trained from."
            )
        return read_sentencepiece_model(model_path)

    model = definition.model
    if model.type != "BPE":
        raise unsupported(f"a tokenizer of type {model.type}")
    if model.continuing_subword_prefix or model.end_of_word_suffix or not model.merges:
        raise unsupported("a BPE tokenizer that marks word boundaries or has no merges")
    if is_byte_level(definition):
        return read_byte_level(definition)
    converted = read_sentencepiece_json(definition)
    if not model_path.exists():
        return converted
    # The original has the scores that the model was trained with.
    original = read_sentencepiece_model(model_path)
    return replace(converted, tokens=converted.tokens | original.tokens)


def _added_tokens(
    folder: Path, settings: TokenizerConfig, definition: TokenizerJson | None
) -> dict[int, AddedToken]:
    """Three generations of transformers each kept these elsewhere. The newest place wins."""
    oldest = read_json(RootModel[dict[str, NonNegativeInt]], folder / "added_tokens.json").root
    added = {token_id: AddedToken(content=text) for text, token_id in oldest.items()}
    if definition:
        added |= {token.id: token for token in definition.added_tokens}
    added |= settings.added_tokens_decoder
    if stripping := [token.content for token in added.values() if token.lstrip or token.rstrip]:
        log.warning(
            f"{len(stripping)} added tokens, such as {stripping[0]}, are meant to swallow the "
            "spaces beside them. A GGUF cannot say so, and those spaces will be kept."
        )
    return added


def _list_tokens(
    vocabulary: ImportedVocabulary, added: dict[int, AddedToken], config: Config
) -> list[VocabToken]:
    """One token for each row of the embedding, which is often padded to a round number."""
    size = config.vocab_size
    if (needed := max(vocabulary.tokens, default=0) + 1) > size:
        raise GalleryError(
            f"The tokenizer has {needed} tokens but the model has {size}. "
            "Fetch both from the same model."
        )
    by_id = dict(vocabulary.tokens)
    for token_id, token in added.items():
        if token_id >= size:
            log.warning(f"The added token {token.content} is left out: the model has no such id.")
        elif token_id not in by_id or by_id[token_id].type != TokenType.UNKNOWN:
            kind = TokenType.CONTROL if token.special else TokenType.USER_DEFINED
            by_id[token_id] = VocabToken(token.content, kind)
    tokens = [by_id.get(i) or VocabToken(f"[PAD{i}]", TokenType.UNUSED) for i in range(size)]
    if vocabulary.model == "llama":
        tokens = [_with_plain_spaces(token) for token in tokens]

    # llama.cpp aborts on such a file.
    ((text, count),) = Counter(token.text for token in tokens).most_common(1)
    if count > 1:
        raise unsupported(f"a tokenizer that gives {count} ids to the token {text!r}")
    return tokens


def _with_plain_spaces(token: VocabToken) -> VocabToken:
    """llama.cpp looks for user-defined tokens before it turns spaces into ▁."""
    if token.type != TokenType.USER_DEFINED or token.text == "▁":
        return token
    return replace(token, text=token.text.replace("▁", " "))
