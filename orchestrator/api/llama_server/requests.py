"""The bodies of /completion and /infill."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import Field

from orchestrator.api.common.generation import GenerationBody
from orchestrator.api.common.ignored import IgnoredFields
from orchestrator.api.common.prompts import Prompts, to_prompts
from orchestrator.api.common.sampling import INT32_MAX, TokenLimit, TopLogprobs
from orchestrator.api.http.bodies import Items, RequestFields
from orchestrator.api.llama_server.samplers import SamplerChain
from orchestrator.errors import InvalidRequest
from orchestrator.notice import NoticeCode
from orchestrator.request import Infill, LineLimits, Prompt, Request, SourceFile

Count = Annotated[int, Field(ge=0, le=INT32_MAX)]
FieldPath = Annotated[str, Field(max_length=200)]

# What Podium lacks, by the values that ask for nothing. Any other value gets a warning.
IDLE_VALUES: dict[str, tuple[object, ...]] = {
    "cache_prompt": (True,),
    "min_keep": (0, 1),
    "top_n_sigma": (-1, 0),
    "adaptive_target": (-1, -0.01),
    "tfs_z": (1,),
    **dict.fromkeys(("dry_multiplier", "xtc_probability", "dynatemp_range"), (0,)),
    **dict.fromkeys(("return_tokens", "return_progress", "timings_per_token"), (False,)),
    **dict.fromkeys(("post_sampling_probs", "verbose"), (False,)),
}


class LlamaServerBody(GenerationBody):
    HARMLESS: ClassVar = GenerationBody.HARMLESS.union(
        IDLE_VALUES,
        # Hints about llama-server's own slots and its shifting of the context
        ("id_slot", "slot_id", "n_keep", "n_discard", "n_cache_reuse"),
        # Settings of samplers that are switched on by one of IDLE_VALUES
        ("dry_base", "dry_allowed_length", "dry_penalty_last_n", "dry_sequence_breakers"),
        ("xtc_threshold", "dynatemp_exponent", "adaptive_decay"),
        ("t_max_prompt_ms",),  # llama.vim sends it, and llama-server does not read it either
    )
    UNSUPPORTED: ClassVar = {"lora": ([],), "image_data": ([],), "grammar_lazy": (False,)}

    model: str = ""
    n_predict: TokenLimit | None = None
    n_cmpl: Annotated[Count, Field(ge=1)] | None = None
    n_probs: TopLogprobs = 0
    logprobs: TopLogprobs = 0
    n_indent: Count = 0
    t_max_predict_ms: Annotated[float, Field(ge=-1)] = 0
    json_schema: dict[str, Any] | None = None
    samplers: Annotated[Items[str], Field(max_length=64)] | str | None = None
    response_fields: Annotated[Items[FieldPath], Field(max_length=64)] = []

    @property
    def reads_only(self) -> bool:
        """The client wants the prompt in the cache, and no text."""
        return self._token_limit == 0

    @property
    def _token_limit(self) -> int | None:
        limits = (self.n_predict, self.max_completion_tokens, self.max_tokens)
        return next((limit for limit in limits if limit is not None), None)

    def _request(self, prompts: tuple[Prompt, ...]) -> Request:
        request, omissions = self.request_for(prompts), IgnoredFields()
        for name in self._unhonoured():
            omissions.add(NoticeCode.FIELD_IGNORED, name)
        chain = SamplerChain(self.samplers, omissions)
        # A worker reads a prompt only for the sake of a token, which the reply then leaves out.
        settings = self.to_settings(1 if self.reads_only else self._token_limit)
        demands = request.demands
        if self.json_schema is not None:
            if demands.has_document:
                message = "Give only one of json_schema, grammar and response_format."
                raise InvalidRequest(message, param="json_schema")
            demands = replace(demands, json_schema=self.json_schema or {"type": "object"})
        return replace(
            request,
            choices_per_prompt=self.n_cmpl or self.n,
            settings=settings | chain.switched_off,
            demands=demands,
            top_logprobs=self.n_probs or self.logprobs or None,
            notices=request.notices + omissions.notices(),
            raw=True,
            line_limits=LineLimits(self.n_indent, max(0, self.t_max_predict_ms) / 1000),
            infill_sampler=chain.has_infill,
        )

    def _unhonoured(self) -> Iterator[str]:
        extras = self.model_extra or {}
        return (name for name, idle in IDLE_VALUES.items() if extras.get(name, idle[0]) not in idle)


class RawCompletionBody(LlamaServerBody):
    prompt: Prompts

    def to_request(self) -> Request:
        return self._request(to_prompts(self.prompt))


class ExtraChunk(RequestFields):
    text: str
    filename: Annotated[str, Field(max_length=4096)] = "tmp"


class InfillBody(LlamaServerBody):
    input_prefix: str
    input_suffix: str
    input_extra: Annotated[Items[ExtraChunk], Field(max_length=1024)] = []
    prompt: str = ""  # the cursor's line so far, which follows input_prefix

    def to_request(self) -> Request:
        files = tuple(SourceFile(chunk.filename, chunk.text) for chunk in self.input_extra)
        return self._request((Infill(self.input_prefix + self.prompt, self.input_suffix, files),))
