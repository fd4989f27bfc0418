"""The shapes of the files that describe a tokenizer, and the vocabulary read from them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gguf import TokenType
from pydantic import BaseModel, NonNegativeInt


@dataclass(frozen=True)
class VocabToken:
    text: str
    type: TokenType = TokenType.NORMAL
    score: float = 0.0


@dataclass(frozen=True)
class ImportedVocabulary:
    """The tokens, and how text is cut into them. `model` and `pre` are llama.cpp's names."""

    model: str
    tokens: dict[int, VocabToken]
    pre: str = "default"
    merges: list[str] = field(default_factory=list)
    add_space_prefix: bool = False


class TokenizerStep(BaseModel, extra="allow"):
    """A normaliser, pre-tokenizer or post-processor of tokenizer.json."""

    type: str
    normalizers: list["TokenizerStep"] = []
    pretokenizers: list["TokenizerStep"] = []
    processors: list["TokenizerStep"] = []

    @property
    def options(self) -> dict[str, Any]:
        return self.model_extra or {}

    def __str__(self) -> str:
        options = ", ".join(f"{key}={value!r}" for key, value in self.options.items())
        return f"{self.type}({options})"


def flatten(step: TokenizerStep | None) -> Iterator[TokenizerStep]:
    if step and step.type == "Sequence":
        for inner in (*step.normalizers, *step.pretokenizers, *step.processors):
            yield from flatten(inner)
    elif step:
        yield step


class AddedToken(BaseModel):
    content: str
    special: bool = False
    lstrip: bool = False
    rstrip: bool = False


class NumberedToken(AddedToken):
    id: NonNegativeInt


class TokenizerModel(BaseModel):
    type: str = "BPE"
    # Only Unigram's is a list.
    vocab: dict[str, NonNegativeInt] | list[Any]
    merges: list[str] | list[tuple[str, str]] = []
    unk_token: str | None = None
    byte_fallback: bool = False
    ignore_merges: bool = False
    continuing_subword_prefix: str | None = None
    end_of_word_suffix: str | None = None

    @property
    def ids(self) -> dict[str, int]:
        return self.vocab if isinstance(self.vocab, dict) else {}

    @property
    def merge_lines(self) -> list[str]:
        return [merge if isinstance(merge, str) else " ".join(merge) for merge in self.merges]


class TokenizerJson(BaseModel):
    model: TokenizerModel
    added_tokens: list[NumberedToken] = []
    normalizer: TokenizerStep | None = None
    pre_tokenizer: TokenizerStep | None = None
    post_processor: TokenizerStep | None = None


class NamedTemplate(BaseModel):
    name: str
    template: str


class SpecialTokens(BaseModel):
    """special_tokens_map.json, whose keys tokenizer_config.json may hold too."""

    bos_token: str | AddedToken | None = None
    eos_token: str | AddedToken | None = None
    unk_token: str | AddedToken | None = None
    pad_token: str | AddedToken | None = None


class TokenizerConfig(SpecialTokens):
    added_tokens_decoder: dict[NonNegativeInt, AddedToken] = {}
    add_bos_token: bool | None = None
    add_eos_token: bool | None = None
    add_prefix_space: bool | None = None
    chat_template: str | list[NamedTemplate] | None = None


class GenerationConfig(BaseModel):
    eos_token_id: int | list[int] | None = None
