"""The fields that Ollama's bodies share: the model's name, `keep_alive` and `options`."""

import math
import re
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from orchestrator.api.common.ignored import IgnoredFields
from orchestrator.api.common.sampling import INT32_MAX, SamplingFields
from orchestrator.api.http.bodies import Items, RequestFields
from orchestrator.notice import NoticeCode

UNIT_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "µs": 1e-6,
    "μs": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "m": 60,
    "h": 3600,
}
DURATION_PART = re.compile(rf"([0-9]+\.?[0-9]*|\.[0-9]+)({'|'.join(UNIT_SECONDS)})")
LONGEST_DURATION_CHARS = 100
FOR_EVER_SECONDS = 2**63 // 10**9  # the longest duration in Go
WHOLE_NUMBERS = ("top_k", "repeat_last_n", "mirostat", "seed", "num_predict", "num_ctx")


def keep_alive_seconds(given: Any) -> float:
    """Of a number of seconds, or of a duration as Go writes it. Infinite if that is negative."""
    if isinstance(given, str) and len(given) <= LONGEST_DURATION_CHARS:
        text = given[1:] if given.startswith(("+", "-")) else given
        if text != "0" and (not text or DURATION_PART.sub("", text)):
            raise ValueError("Input should be a duration with a unit, such as 30s, 10m or 1h30m")
        parts = DURATION_PART.findall(text)
        seconds = sum(float(number) * UNIT_SECONDS[unit] for number, unit in parts)
        given = -seconds if given.startswith("-") else seconds
    if type(given) not in (int, float):
        raise ValueError("Input should be a number of seconds, or a duration such as 10m")
    return float(given) if 0 <= given < FOR_EVER_SECONDS else math.inf


KeepAlive = Annotated[
    float,
    Field(allow_inf_nan=True),
    BeforeValidator(keep_alive_seconds, json_schema_input_type=float | str),
]


class OllamaFields(RequestFields):
    """As in Go, the case of a key does not matter, and no value is converted to another type."""

    model_config = ConfigDict(strict=True)

    @model_validator(mode="before")
    @classmethod
    def _lower_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key.lower(): value for key, value in data.items() if value is not None}


class OllamaNamedBody(OllamaFields):
    model: Annotated[str, Field(min_length=1)]

    @model_validator(mode="before")
    @classmethod
    def _older_key(cls, data: Any) -> Any:
        """Clients send `name`, or both keys with one of them empty."""
        if not isinstance(data, dict):
            return data
        names = {key.lower(): value for key, value in data.items() if value}
        others = {key: value for key, value in data.items() if key.lower() not in ("model", "name")}
        return others | {"model": names.get("model") or names.get("name")}

    def ignored(self) -> IgnoredFields:
        omissions = IgnoredFields()
        for name, value in (self.model_extra or {}).items():
            if value:  # Ollama's own command sends each field that it does not use as ""
                omissions.add(NoticeCode.FIELD_IGNORED, name)
        return omissions


class OllamaOptions(SamplingFields):
    model_config = ConfigDict(strict=True)

    num_predict: Annotated[int, Field(le=INT32_MAX)] | None = None
    num_ctx: Annotated[int, Field(le=INT32_MAX)] = 0
    stop: Items[str] | None = None

    @model_validator(mode="before")
    @classmethod
    def _cut_fractions(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        fractions = (name for name in WHOLE_NUMBERS if isinstance(data.get(name), float))
        return data | {name: int(data[name]) for name in fractions if math.isfinite(data[name])}


class OllamaRunBody(OllamaNamedBody):
    """A body whose request loads the model."""

    options: OllamaOptions = OllamaOptions()
    keep_alive: KeepAlive | None = None

    def ignored(self) -> IgnoredFields:
        omissions = super().ignored()
        omissions.add_unread("options", self.options)
        return omissions
