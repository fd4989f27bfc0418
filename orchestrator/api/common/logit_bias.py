"""`logit_bias` in OpenAI's form and in llama-server's, as one mapping from token ids and texts."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator

from orchestrator.config.schema.values import TokenId

MAX_BIAS = 100
MAX_TEXTS = 1024
MAX_TEXT_CHARS = 8192  # of all together

Bias = Annotated[float, Field(ge=-MAX_BIAS, le=MAX_BIAS)]
_NUMBER = re.compile(r"\s*[+-]?\d+")


def _read(given: Any, validate_ids: ValidatorFunctionWrapHandler) -> dict[int | str, float]:
    if isinstance(given, list):
        ids, texts = _from_pairs(given)
    elif isinstance(given, dict):
        ids, texts = _from_mapping(given)
    else:
        raise ValueError("should be a mapping, or a list of [token, bias] pairs")
    if len(texts) > MAX_TEXTS or sum(map(len, texts)) > MAX_TEXT_CHARS:
        raise ValueError(f"should have at most {MAX_TEXTS} texts, and {MAX_TEXT_CHARS} characters")
    biases: dict[int | str, float] = validate_ids(ids)
    return biases | texts


def _from_mapping(given: dict[str, Any]) -> tuple[dict[Any, Any], dict[str, float]]:
    ids, texts = {}, {}
    for key, bias in given.items():
        if key.isdecimal() or _NUMBER.fullmatch(key):
            ids[key] = _amount(bias) if isinstance(bias, bool) else bias
        else:
            texts[key] = _clamped(_amount(bias))
    return ids, texts


def _from_pairs(pairs: list[Any]) -> tuple[dict[int, float], dict[str, float]]:
    """As in llama-server, a string is always a text, any size goes, and repeats add up."""
    sums: dict[Any, float] = {}
    for pair in pairs:
        if not (isinstance(pair, list) and len(pair) == 2 and type(pair[0]) in (int, str)):
            raise ValueError("each item should be a pair of a token id or a text, and a bias")
        sums[pair[0]] = sums.get(pair[0], 0) + _clamped(_amount(pair[1]))
    ids = {key: _clamped(bias) for key, bias in sums.items() if isinstance(key, int)}
    return ids, {key: _clamped(bias) for key, bias in sums.items() if isinstance(key, str)}


def _amount(bias: object) -> float:
    if bias is False:
        return -MAX_BIAS
    if bias is True or not isinstance(bias, int | float):
        raise ValueError("each bias should be a number, or false to ban the token")
    return bias


def _clamped(bias: float) -> float:
    return float(max(-MAX_BIAS, min(bias, MAX_BIAS)))


LogitBias = Annotated[
    dict[TokenId, Bias],
    Field(fail_fast=True),
    WrapValidator(
        _read,
        json_schema_input_type=dict[str, Bias | Literal[False]]
        | list[tuple[TokenId | str, float | Literal[False]]],
    ),
]
