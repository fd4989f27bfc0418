"""Byte-level BPE vocabularies, as GPT-2, Llama 3, Qwen and Mistral-Nemo use.

A GGUF holds only the name of one of llama.cpp's built-in ways to split text. A wrong name still
runs, with wrong tokens, so the name is chosen by what the pre-tokenizer does and never guessed.
"""

from gallery.importer.config import unsupported
from gallery.importer.tokenizer.files import (
    ImportedVocabulary,
    TokenizerJson,
    TokenizerStep,
    VocabToken,
    flatten,
)

DIGIT = r"\p{N}"
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2 = LLAMA3.replace(r"\p{N}{1,3}", DIGIT)
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

# By the patterns that split the text, and whether a word in the vocabulary skips the merges.
PRE_TOKENIZERS: dict[tuple[tuple[str, ...], bool], str] = {
    ((GPT2,), False): "gpt-2",
    ((DIGIT, GPT2), False): "smollm",
    ((LLAMA3,), True): "llama-bpe",
    ((LLAMA3,), False): "smaug-bpe",
    ((QWEN2,), False): "qwen2",
    ((TEKKEN,), True): "tekken",
}


def is_byte_level(definition: TokenizerJson) -> bool:
    return any(step.type == "ByteLevel" for step in flatten(definition.pre_tokenizer))


def read_byte_level(definition: TokenizerJson) -> ImportedVocabulary:
    for step in flatten(definition.normalizer):
        # llama.cpp does not compose accents, but nearly all text arrives composed.
        if step.type != "NFC":
            raise unsupported(f"the tokenizer's normaliser {step}")

    steps = list(flatten(definition.pre_tokenizer))
    patterns = tuple(pattern for step in steps for pattern in _patterns(step))
    ignore_merges = definition.model.ignore_merges
    pre = PRE_TOKENIZERS.get((patterns, ignore_merges))
    if pre is None:
        described = ", ".join(map(str, steps))
        raise unsupported(f"the pre-tokenizer {described} with ignore_merges={ignore_merges}")
    return ImportedVocabulary(
        model="gpt2",
        tokens={token_id: VocabToken(text) for text, token_id in definition.model.ids.items()},
        pre=pre,
        merges=definition.model.merge_lines,
    )


def _patterns(step: TokenizerStep) -> list[str]:
    match step.type, step.options:
        case "ByteLevel", {"add_prefix_space": False}:
            return [GPT2] if step.options.get("use_regex", True) else []
        case "Digits", {"individual_digits": True}:
            return [DIGIT]
        case "Split", {"pattern": {"Regex": str(regex)}, "behavior": "Isolated", "invert": False}:
            return [regex]
    raise unsupported(f"the pre-tokenizer {step}")
