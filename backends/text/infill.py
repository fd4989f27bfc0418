"""Each model family's fill-in-the-middle tokens, found by their spelling in a vocabulary."""

from dataclasses import dataclass
from typing import Any

from backends.protocol import worker_pb2 as pb


@dataclass(frozen=True)
class InfillFamily:
    prefix: str
    suffix: str
    middle: str = ""  # without one, the model goes on from the prefix
    suffix_first: bool = False
    spaced_prefix: bool = False


FAMILIES = (
    InfillFamily("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # Qwen, Gemma, Granite 4
    InfillFamily("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # StarCoder, Granite 3
    InfillFamily("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),  # SantaCoder
    InfillFamily("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),  # DeepSeek
    InfillFamily("<PRE>", "<SUF>", "<MID>", spaced_prefix=True),  # Code Llama
    InfillFamily("<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"),  # GLM
    InfillFamily("<[fim-prefix]>", "<[fim-suffix]>", "<[fim-middle]>", suffix_first=True),  # Seed
    # Codestral has a [MIDDLE] too, but Mistral's own tokenizer does not write it.
    InfillFamily("[PREFIX]", "[SUFFIX]", suffix_first=True, spaced_prefix=True),
)
REPOSITORY = ("<|repo_name|>", "<|fim_repo|>", "<repo_name>", "<reponame>", "<fim-repo>", "<REPO>")
FILE_SEPARATOR = ("<|file_sep|>", "<file_sep>", "<|file_separator|>")
# A chat model's files name only the end of its turn, and these end its documents.
OTHER_ENDS = (
    *("<EOT>", "<|EOT|>", "<|endoftext|>", "<|end_of_text|>", "<eos>", "<｜end▁of▁sentence｜>"),
    *("<|fim_pad|>", "<fim_pad>", "<fim-pad>", "<filename>", "<|filename|>", "[MIDDLE]"),
)


def find_infill_tokens(vocabulary: pb.Vocabulary) -> pb.InfillTokens | None:
    """`vocabulary.infill` may hold what the model's files name, for a family that is not known."""
    # Code Llama's markers begin with SentencePiece's space.
    ids = {token.text.lstrip("▁ "): token.id for token in vocabulary.special_tokens}
    named = {field.name: value for field, value in vocabulary.infill.ListFields()}
    found = _spelled(ids) or named
    if not {"prefix", "suffix"} <= found.keys():
        return None
    for role, spellings in (("repository", REPOSITORY), ("file_separator", FILE_SEPARATOR)):
        token = next((ids[text] for text in spellings if text in ids), named.get(role))
        if token is not None:
            found[role] = token
    roles = ("prefix", "suffix", "middle", "repository", "file_separator")
    ends = {found[role] for role in roles if role in found}
    ends.update(ids[text] for text in OTHER_ENDS if text in ids)
    tokens = pb.InfillTokens(**found)
    tokens.end_tokens.extend(sorted(ends))
    return tokens


def _spelled(ids: dict[str, int]) -> dict[str, Any]:
    for family in FAMILIES:
        markers = {"prefix": family.prefix, "suffix": family.suffix, "middle": family.middle}
        if all(text in ids for text in markers.values() if text):
            layout = {"suffix_first": family.suffix_first, "spaced_prefix": family.spaced_prefix}
            return {role: ids[text] for role, text in markers.items() if text} | layout
    return {}
