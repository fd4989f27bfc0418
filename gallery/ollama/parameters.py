"""Ollama's parameters, and the YAML key of each."""

import math
import reprlib
from collections.abc import Mapping
from typing import Any

from gallery.errors import InvalidModel

YamlKey = tuple[str, ...]

_SAMPLING = {
    **dict.fromkeys(("temperature", "top_p", "min_p", "typical_p", "repeat_penalty"), float),
    **dict.fromkeys(("presence_penalty", "frequency_penalty"), float),
    **dict.fromkeys(("top_k", "repeat_last_n", "seed"), int),
}
PARAMETERS: Mapping[str, tuple[type, YamlKey]] = {
    **{name: (kind, ("parameters", name)) for name, kind in _SAMPLING.items()},
    "num_predict": (int, ("parameters", "max_tokens")),
    "num_batch": (int, ("parameters", "batch")),
    "stop": (list, ("stopwords",)),
    "num_ctx": (int, ("context_size",)),
    "num_gpu": (int, ("gpu_layers",)),
    "main_gpu": (int, ("main_gpu",)),
    "num_thread": (int, ("threads",)),
    "use_mmap": (bool, ("mmap",)),
}
# Ollama has dropped these, but for the first two, which tune what Podium does in another way.
IDLE_PARAMETERS = frozenset(
    """num_keep draft_num_predict f16_kv logits_all low_vram mirostat mirostat_eta mirostat_tau
    numa penalize_newline tfs_z use_mlock vocab_only""".split()  # noqa: SIM905
)

_UNSET_IF_NEGATIVE = ("seed", "num_predict", "num_ctx", "num_gpu", "top_k")
_KINDS = {float: "a number", int: "a whole number", bool: "true or false", list: "a list of texts"}


def yaml_values(parameters: Mapping[str, Any]) -> dict[YamlKey, Any]:
    """None unsets a key. A parameter that has no key is left out."""
    values = {
        PARAMETERS[name][1]: _yaml_value(name, value)
        for name, value in parameters.items()
        if name in PARAMETERS and value is not None
    }
    if values.get(("parameters", "repeat_last_n")) == 0:  # Ollama's way to turn the penalty off
        values["parameters", "repeat_penalty"] = 1.0
    return values


def wrong_type(name: str, value: object) -> InvalidModel:
    return InvalidModel(
        f"{name} should be {_KINDS[PARAMETERS[name][0]]}, not {reprlib.repr(value)}."
    )


def _yaml_value(name: str, value: Any) -> Any:
    kind = PARAMETERS[name][0]
    if kind is list and isinstance(value, list) and all(isinstance(one, str) for one in value):
        return value
    if kind is bool and isinstance(value, bool):
        return value
    if kind in (list, bool) or type(value) not in (int, float) or not abs(value) < 2**63:
        raise wrong_type(name, value)
    if value < 0 and name in _UNSET_IF_NEGATIVE:
        return 0 if name == "top_k" else None
    return math.trunc(value) if kind is int else value
