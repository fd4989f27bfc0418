"""The sampling fields and their ranges, under the names of `config.settings.DEFAULTS`."""

from typing import Annotated, Literal

from pydantic import Field

from orchestrator.api.common.logit_bias import LogitBias
from orchestrator.api.http.bodies import Items, RequestFields
from orchestrator.config.settings import DEFAULTS

INT32_MAX = 2**31 - 1

Probability = Annotated[float, Field(ge=0, le=1)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
TokenLimit = Annotated[int, Field(ge=-1, le=INT32_MAX)]
TopLogprobs = Annotated[int, Field(ge=0, le=20)]
TokenId = Annotated[int, Field(ge=0, le=INT32_MAX)]
Effort = Literal["", "none", "minimal", "low", "medium", "high", "xhigh", "max"]


class SamplingFields(RequestFields):
    temperature: Annotated[float, Field(ge=0, le=100)] | None = None
    top_k: Annotated[int, Field(ge=-1, le=INT32_MAX)] | None = None
    top_p: Probability | None = None
    min_p: Probability | None = None
    typical_p: Probability | None = None
    repeat_penalty: Annotated[float, Field(ge=0, le=100)] | None = None
    repeat_last_n: Annotated[int, Field(ge=-1, le=INT32_MAX)] | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    mirostat: Literal[0, 1, 2] | None = None
    mirostat_tau: Annotated[float, Field(ge=0, le=100)] | None = None
    mirostat_eta: Probability | None = None
    logit_bias: LogitBias | None = None
    suppress_tokens: Items[TokenId] | None = None
    seed: Annotated[int, Field(ge=-(2**63), le=2**64 - 1)] | None = None
    ignore_eos: bool | None = None

    def to_settings(self, max_tokens: int | None = None) -> dict[str, object]:
        """The fields that the client set, for `Request.settings`."""
        given = self.model_fields_set & type(self).model_fields.keys()  # not the unchecked extras
        settings = {name: getattr(self, name) for name in DEFAULTS if name in given}
        # Clients of LocalAI and llama.cpp write "no limit" and "random" in these ways.
        if max_tokens is not None:
            settings["max_tokens"] = max_tokens if max_tokens > 0 else None
        if self.seed == -1:
            settings["seed"] = None
        return settings
