"""Recognises the GGUF files that only Ollama's patched llama.cpp reads correctly.

Ollama repairs them in memory. Without that, most fail to load, and the rest answer worse. The signs
are in the header, since one name in its registry has stood for files of both kinds.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

TOKENIZER = "tokenizer.ggml."
LLAMA3_END_OF_TURN = 128009


@dataclass(frozen=True)
class FileTraits:
    metadata: Mapping[str, Any]
    tensor_rows: Mapping[str, int]  # by the tensor's name
    text_at: Callable[[str, int], str | None]  # an item of a key, if that is an array of strings

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture", ""))


Sign = Callable[[FileTraits], str]  # what gives the file away, or ""


def _own_architecture(file: FileTraits) -> str:
    return f"llama.cpp has no architecture {file.architecture!r}"


def _tensors(*prefixes: str) -> Sign:
    return lambda file: next(
        (f"it has the tensor {name}" for name in file.tensor_rows if name.startswith(prefixes)), ""
    )


def _layer_tensors(*endings: str) -> Sign:
    return lambda file: next(
        (f"it has the tensor {name}" for name in file.tensor_rows if name.endswith(endings)), ""
    )


def _keys(*prefixes: str) -> Sign:
    """A prefix that starts with a dot follows the architecture."""

    def sign(file: FileTraits) -> str:
        whole = tuple(file.architecture + one if one[0] == "." else one for one in prefixes)
        return next((f"it has the key {key}" for key in file.metadata if key.startswith(whole)), "")

    return sign


def _lacks(key: str) -> Sign:
    def sign(file: FileTraits) -> str:
        whole = file.architecture + key
        return "" if whole in file.metadata else f"it lacks the key {whole}"

    return sign


def _unequal_embeddings(file: FileTraits) -> str:
    names = ("token_embd.weight", "per_layer_token_embd.weight")
    sizes = {file.tensor_rows[name] for name in names if name in file.tensor_rows}
    return "its two token embeddings differ in size" if len(sizes) > 1 else ""


def _llamas_tokenizer(file: FileTraits) -> str:
    return "it names Llama's tokenizer" if file.metadata.get(f"{TOKENIZER}model") == "llama" else ""


def _misnamed_norm(file: FileTraits) -> str:
    names = file.tensor_rows
    is_misnamed = "output_norm.weight" in names and "token_embd_norm.weight" not in names
    return "it has output_norm in the place of token_embd_norm" if is_misnamed else ""


def _charsmap_as_text(file: FileTraits) -> str:
    is_text = file.text_at(f"{TOKENIZER}precompiled_charsmap", 0) is not None
    return "its tokenizer's character map is stored as text" if is_text else ""


def _no_pre_tokenizer(file: FileTraits) -> str:
    """Ollama also changes an EOS of 128001. Base models have that, and a turn ends regardless."""
    if file.metadata.get(f"{TOKENIZER}pre", "") not in ("", "default"):
        return ""
    is_llama3 = file.text_at(f"{TOKENIZER}tokens", LLAMA3_END_OF_TURN) == "<|eot_id|>"
    return "it does not name Llama 3's pre-tokenizer" if is_llama3 else ""


def _no_projector_type(file: FileTraits) -> str:
    is_named = any(key.endswith(".projector_type") for key in file.metadata)
    return "" if is_named else "it does not name its type of projector"


class Trap(NamedTuple):
    architectures: str
    signs: tuple[Sign, ...]
    instead: str  # names in the gallery, or repositories on the hub


_ALWAYS = (_own_architecture,)
_QWEN35 = (_tensors("v.", "mtp."), _keys(".vision."), _layer_tensors(".ssm_dt"))
_NEMOTRON = "unsloth/Nemotron-3-Nano-30B-A3B-GGUF"

# The first that matches applies.
TRAPS = (
    Trap("gptoss", _ALWAYS, "gpt-oss-20b ggml-org/gpt-oss-120b-GGUF"),
    Trap("qwen25vl", _ALWAYS, "ggml-org/Qwen2.5-VL-7B-Instruct-GGUF qwen3.5-9b"),
    Trap("olmo3", _ALWAYS, "unsloth/Olmo-3-7B-Instruct-GGUF"),
    Trap("glm4moelite", _ALWAYS, "ggml-org/GLM-4.7-Flash-GGUF"),
    Trap("glmocr", _ALWAYS, "ggml-org/GLM-OCR-GGUF"),
    Trap("deepseekocr", _ALWAYS, "ggml-org/DeepSeek-OCR-GGUF"),
    Trap("mllama", _ALWAYS, "qwen3.5-9b gemma-4-12b"),
    Trap("nemotron_h_omni", _ALWAYS, _NEMOTRON),
    Trap(
        "nemotron_h_moe",
        (_tensors("v.", "a.", "mm.", "mtp."), _layer_tensors(".ffn_latent_in.weight")),
        _NEMOTRON,
    ),
    Trap("gemma3", (_tensors("dense.0.weight"),), "ggml-org/embeddinggemma-300M-GGUF"),
    Trap(
        "gemma3",
        (
            _tensors("v.", "mm."),
            _keys(".rope.global.", ".rope.local."),
            _keys(f"{TOKENIZER}add_padding_token", f"{TOKENIZER}add_unknown_token"),
            _lacks(".attention.layer_norm_rms_epsilon"),
        ),
        "ggml-org/gemma-3-4b-it-GGUF ggml-org/gemma-3-12b-it-GGUF gemma-4-e4b",
    ),
    Trap("gemma3n", (_unequal_embeddings,), "ggml-org/gemma-3n-E4B-it-GGUF gemma-4-e4b"),
    Trap(
        "gemma4",
        (_tensors("v.", "a.", "mm."), _llamas_tokenizer),
        "gemma-4-e4b gemma-4-e2b gemma-4-12b gemma-4-26b-a4b gemma-4-31b",
    ),
    Trap("qwen35", _QWEN35, "qwen3.5-9b qwen3.5-0.8b qwen3.5-2b qwen3.5-4b qwen3.5-27b"),
    Trap("qwen35moe", _QWEN35, "qwen3.5-35b-a3b"),
    Trap("qwen3next", _QWEN35, "unsloth/Qwen3-Next-80B-A3B-Instruct-GGUF qwen3.5-35b-a3b"),
    Trap(
        "qwen3vl qwen3vlmoe",
        (_lacks(".rope.dimension_sections"),),
        "Qwen/Qwen3-VL-8B-Instruct-GGUF Qwen/Qwen3-VL-30B-A3B-Instruct-GGUF qwen3.5-9b",
    ),
    Trap(
        "mistral3",
        (_tensors("v.", "mm."), _keys(".rope.scaling.beta_fast")),
        "mistral-small-24b mistralai/Ministral-3-8B-Instruct-2512-GGUF",
    ),
    Trap("llama4", (_tensors("v.", "mm."),), "unsloth/Llama-4-Scout-17B-16E-Instruct-GGUF"),
    Trap("lfm2", (_misnamed_norm,), "LiquidAI/LFM2.5-1.2B-Instruct-GGUF"),
    Trap("laguna", (_layer_tensors(".attn_g.weight"), _keys(".rope.swa.")), "qwen3-coder-30b"),
    Trap("bert", (_charsmap_as_text,), "qwen3-embedding-0.6b granite-embedding-107m"),
    Trap("llama", (_no_pre_tokenizer,), "bartowski/Meta-Llama-3.1-8B-Instruct-GGUF"),
    Trap("clip", (_no_projector_type,), "qwen3.5-9b gemma-4-e4b"),
)


def why_only_ollama(file: FileTraits) -> str:
    """The rest of a sentence about the file, or "" if it is an ordinary one."""
    if file.metadata.get("general.type") == "adapter":
        return ""  # it names an architecture, and has none of its keys
    for trap in TRAPS:
        if file.architecture in trap.architectures.split():
            for found in filter(None, (sign(file) for sign in trap.signs)):
                first, *others = trap.instead.split()
                more = f" Or install {', '.join(others)}." if others else ""
                return (
                    f"is in a layout that only Ollama reads correctly: {found}. Install a "
                    f"standard build instead: `podium models install {first}`.{more}"
                )
    return ""
