"""The fill-in-the-middle tokens of real families, on small vocabularies."""

from dataclasses import dataclass

from gguf import TokenType

from tests.support.models.puppet import Vocab, byte_vocab, sentencepiece_vocab

QWEN_MARKERS = ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>")
CODE_LLAMA_MARKERS = ("▁<PRE>", "▁<SUF>", "▁<MID>", "▁<EOT>")


@dataclass(frozen=True)
class CodeFamily:
    vocab: Vocab
    prompt: str  # as the tokens spell it, around {prefix} and {suffix}
    end: str  # a token other than EOS that ends a middle


def with_qwen_markers(vocab):
    return vocab.with_control(*QWEN_MARKERS, "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>")


def _in_order(vocab, markers, end, kind=TokenType.CONTROL, opening=""):
    prompt = opening + "{}{{prefix}}{}{{suffix}}{}".format(*markers)
    return CodeFamily(vocab.with_tokens(kind, *markers, end), prompt, end)


def _code_llama():
    """Its GGUF names the markers by id, and gives them the type of ordinary tokens."""
    keys = (f"{role}_token_id" for role in ("prefix", "suffix", "middle", "eot"))
    vocab = sentencepiece_vocab().with_tokens(TokenType.NORMAL, *CODE_LLAMA_MARKERS)
    vocab = vocab.with_keys(**dict(zip(keys, CODE_LLAMA_MARKERS, strict=True)))
    return CodeFamily(vocab, "<s> <PRE> {prefix} <SUF>{suffix} <MID>", " <EOT>")


def _unknown_spelling():
    family = _in_order(byte_vocab(), ("<|a|>", "<|b|>", "<|c|>"), "<|a|>")
    keys = {"fim_pre_token_id": "<|a|>", "fim_suf_token_id": "<|b|>", "fim_mid_token_id": "<|c|>"}
    return CodeFamily(family.vocab.with_keys(**keys), family.prompt, family.end)


_STARCODER = ("<fim_prefix>", "<fim_suffix>", "<fim_middle>")
_DEEPSEEK = ("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>")
_GLM = ("<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>")
_SEED = ("<[fim-suffix]>", "<[fim-prefix]>", "<[fim-middle]>")
_GEMMA_VOCAB = sentencepiece_vocab().with_keys(add_space_prefix=False)

CODE_FAMILIES = {
    "qwen": _in_order(with_qwen_markers(byte_vocab()), QWEN_MARKERS, "<|file_sep|>"),
    "starcoder2": _in_order(byte_vocab().with_control("<repo_name>"), _STARCODER, "<file_sep>"),
    "granite": _in_order(byte_vocab().with_control("<reponame>"), _STARCODER, "<filename>"),
    "deepseek": _in_order(byte_vocab(), _DEEPSEEK, "<|EOT|>", TokenType.USER_DEFINED),
    "glm": _in_order(byte_vocab(), _GLM, "<|code_suffix|>"),
    "codegemma": _in_order(
        _GEMMA_VOCAB, QWEN_MARKERS, "<|file_separator|>", TokenType.USER_DEFINED, "<s>"
    ),
    "codellama": _code_llama(),
    "codestral": CodeFamily(
        sentencepiece_vocab().with_control("[PREFIX]", "[MIDDLE]", "[SUFFIX]"),
        "<s>[SUFFIX]{suffix}[PREFIX] {prefix}",
        "[SUFFIX]",
    ),
    "seed": CodeFamily(
        byte_vocab().with_control(*_SEED), "{}{{suffix}}{}{{prefix}}{}".format(*_SEED), _SEED[0]
    ),
    "named-by-id": _unknown_spelling(),
}
