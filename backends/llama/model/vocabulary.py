"""llama.cpp's tokenizer for one model."""

import ctypes
import unicodedata
from itertools import repeat
from typing import Any

import llama_cpp as llama

from backends.llama import native
from backends.llama.model.header import GgufHeader
from backends.llama.model.windows import encode_in_windows
from backends.protocol import worker_pb2 as pb
from backends.text.vocabulary import Vocabulary

CONTROL = llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_UNKNOWN
SPECIAL = CONTROL | llama.LLAMA_TOKEN_ATTR_USER_DEFINED

# GGUF has keys for only three end tokens. The importer puts generation_config.json's list here.
END_TOKENS_KEY = "podium.end_token_ids"
INFILL_GETTERS = {
    "prefix": llama.llama_vocab_fim_pre,
    "suffix": llama.llama_vocab_fim_suf,
    "middle": llama.llama_vocab_fim_mid,
    "repository": llama.llama_vocab_fim_rep,
    "file_separator": llama.llama_vocab_fim_sep,
}


class LlamaVocabulary(Vocabulary):
    def __init__(self, model: llama.llama_model_p, header: GgufHeader) -> None:
        vocab = llama.llama_model_get_vocab(model)
        assert vocab is not None
        self._vocab = vocab
        self._add_bos = llama.llama_vocab_get_add_bos(vocab)
        self._decomposes = _strips_accents(header)
        self._opening, self._closing = self._read_enclosure()
        pieces = self._read_pieces()
        super().__init__(pieces, self._read_facts(pieces, header))

    def encode(self, text: str) -> list[int]:
        if self._decomposes:
            # llama.cpp's own NFD keeps the first part alone: of a Korean syllable, one letter.
            text = unicodedata.normalize("NFD", text)
        return encode_in_windows(self._encode_whole, text)

    def frame(self, ids: list[int]) -> list[int]:
        return self.start_once(ids, add_bos=self._add_bos)

    def enclose(self, ids: list[int]) -> list[int]:
        """A text to embed, with what the model expects before and after it."""
        return [*self._opening, *ids, *self._closing]

    def pair(self, query: list[int], document: list[int]) -> list[int]:
        """What a reranker with no template reads."""
        vocab = self._vocab
        eos, sep = llama.llama_vocab_eos(vocab), llama.llama_vocab_sep(vocab)
        start = [self.facts.bos] if self._add_bos else []
        end = [eos if eos >= 0 else sep] if llama.llama_vocab_get_add_eos(vocab) else []
        between = [sep] if llama.llama_vocab_get_add_sep(vocab) else []
        return [*start, *query, *end, *between, *document, *end]

    def _encode_whole(self, text: str) -> list[int]:
        raw = text.encode()
        capacity = len(raw) + 8
        while True:
            ids = (llama.llama_token * capacity)()
            count = llama.llama_tokenize(self._vocab, raw, len(raw), ids, capacity, False, True)
            if count >= 0:
                return ids[:count]
            capacity = -count

    def _read_enclosure(self) -> tuple[list[int], list[int]]:
        """What llama_tokenize would add. It aborts if a file asks for a token that it lacks."""
        vocab = self._vocab
        bos, eos = llama.llama_vocab_bos(vocab), llama.llama_vocab_eos(vocab)
        if llama.llama_vocab_type(vocab) == llama.LLAMA_VOCAB_TYPE_WPM:
            return [bos], [llama.llama_vocab_sep(vocab)]
        opening = [bos] if self._add_bos and bos >= 0 else []
        return opening, [eos] if llama.llama_vocab_get_add_eos(vocab) and eos >= 0 else []

    def _read_pieces(self) -> list[bytes]:
        pieces: list[bytes] = []
        vocab, to_piece = ctypes.c_void_p(self._vocab), native.token_to_piece
        capacity, buffer = 256, ctypes.create_string_buffer(256)
        for token in range(llama.llama_vocab_n_tokens(self._vocab)):
            while (size := to_piece(vocab, token, buffer, capacity, 0, True)) < 0:
                capacity, buffer = -size, ctypes.create_string_buffer(-size)
            pieces.append(buffer[:size])  # type: ignore[arg-type]
        return pieces

    def _read_infill_tokens(self, size: int) -> dict[str, Any]:
        found = {role: get(self._vocab) for role, get in INFILL_GETTERS.items()}
        found = {role: token for role, token in found.items() if 0 <= token < size}
        return found if {"prefix", "suffix", "middle"} <= found.keys() else {}

    def _read_facts(self, pieces: list[bytes], header: GgufHeader) -> pb.Vocabulary:
        infill = self._read_infill_tokens(len(pieces))
        facts = pb.Vocabulary(
            prompt_opening=self._opening, infill=pb.InfillTokens(**infill) if infill else None
        )
        if (bos := llama.llama_vocab_bos(self._vocab)) >= 0:
            facts.bos = bos
        if (eos := llama.llama_vocab_eos(self._vocab)) >= 0:
            facts.eos = eos
        named = {eos, *header.metadata.get(END_TOKENS_KEY, ())}
        # Harmony's <|end|> is taken for the EOT by its name, though it closes only a message.
        if llama.llama_vocab_is_eog(self._vocab, eot := llama.llama_vocab_eot(self._vocab)):
            named.add(eot)
        end_tokens = {token for token in named if 0 <= token < len(pieces)}
        # Code Llama's files name these, but give them the type of ordinary tokens.
        markers = {*infill.values(), *(end_tokens if infill else ())}
        vocab = repeat(ctypes.c_void_p(self._vocab))
        for token, attributes in enumerate(map(native.token_attributes, vocab, range(len(pieces)))):
            if attributes & SPECIAL or token in markers:
                text = pieces[token].decode(errors="replace")
                is_control = bool(attributes & CONTROL or not attributes & SPECIAL)
                facts.special_tokens.add(id=token, text=text, control=is_control)
                if llama.llama_vocab_is_eog(self._vocab, token):
                    end_tokens.add(token)
        facts.end_tokens.extend(sorted(end_tokens))
        facts.adds_leading_space = b"".join(pieces[token] for token in self.encode("a")) == b" a"
        return facts


def _strips_accents(header: GgufHeader) -> bool:
    metadata, key = header.metadata, "tokenizer.ggml.normalizer"
    strips = metadata.get(f"{key}.strip_accents", metadata.get(f"{key}.lowercase", True))
    return metadata.get("tokenizer.ggml.model") == "bert" and bool(strips)
