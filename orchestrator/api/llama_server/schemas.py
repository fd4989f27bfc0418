"""The replies of llama-server's routes, for the OpenAPI document. `replies.py` writes them."""

from typing import Any, Literal

from orchestrator.api.http.openapi import ResponseSchema
from orchestrator.notice import Notice


class CompletionResult(ResponseSchema):
    """Any field may be absent: in a stream before `stop`, or by `response_fields`."""

    index: int = 0
    content: str = ""
    stop: bool = False
    model: str = ""
    prompt: str = ""
    generation_settings: dict[str, Any] = {}
    tokens_predicted: int = 0
    tokens_evaluated: int = 0
    tokens_cached: int = 0
    has_new_line: bool = False
    truncated: bool = False
    stop_type: Literal["eos", "word", "limit"] = "eos"
    stopping_word: str = ""
    timings: dict[str, float] = {}
    completion_probabilities: list[dict[str, Any]] = []
    warnings: list[Notice] = []


class DefaultSettings(ResponseSchema):
    n_ctx: int
    params: dict[str, Any]


class ModelProperties(ResponseSchema):
    model_alias: str
    model_path: str
    default_generation_settings: DefaultSettings
    chat_template: str
    bos_token: str
    eos_token: str
    modalities: dict[str, bool]
    warnings: list[Notice]
