"""The body of a completion, and the fields that it shares with a chat."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, StrictInt

from orchestrator.api.http.bodies import Items, RequestFields
from orchestrator.config.settings import DEFAULTS
from orchestrator.conversation import OutputConstraints
from orchestrator.errors import InvalidRequest
from orchestrator.notice import Notice, NoticeCode
from orchestrator.request import Prompt, Request

INT32_MAX = 2**31 - 1

Probability = Annotated[float, Field(ge=0, le=1)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Bias = Annotated[float, Field(ge=-100, le=100)]
TokenLimit = Annotated[int, Field(ge=-1, le=INT32_MAX)]
TopLogprobs = Annotated[int, Field(ge=0, le=20)]
TokenId = Annotated[int, Field(ge=0, le=INT32_MAX)]
Tokens = Annotated[Items[Annotated[StrictInt, Field(ge=0, le=INT32_MAX)]], Field(min_length=1)]


class StreamOptions(RequestFields):
    include_usage: bool = False


class NamedSchema(RequestFields):
    schema_: dict[str, Any] = Field(default={}, alias="schema")


class ResponseFormat(RequestFields):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None
    schema_: dict[str, Any] | None = Field(default=None, alias="schema")  # llama.cpp's form

    def to_schema(self) -> dict[str, Any] | None:
        if self.type == "text":
            return None
        schema = self.json_schema.schema_ if self.json_schema else self.schema_
        if schema is None and self.type == "json_schema":
            param = "response_format.json_schema"
            raise InvalidRequest(f"{param} is required with that type.", param=param)
        return schema or {"type": "object"}


class GenerationBody(RequestFields):
    """Checked once, here, and turned into a `Request`."""

    # These are about OpenAI's own service, and change no answer.
    HARMLESS: ClassVar = frozenset(
        {"user", "metadata", "store", "service_tier", "safety_identifier", "prediction"}
        | {"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"}
    )
    # Ignoring these would give a wrong answer, unless they have a value that asks for nothing.
    UNSUPPORTED: ClassVar[dict[str, tuple[object, ...]]] = {}

    model: str
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: Annotated[int, Field(ge=1, le=INT32_MAX)] = 1
    stop: str | Items[str] = []
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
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
    logit_bias: Annotated[dict[TokenId, Bias], Field(fail_fast=True)] | None = None
    suppress_tokens: Items[Annotated[int, Field(ge=0, le=INT32_MAX)]] | None = None
    seed: Annotated[int, Field(ge=-(2**63), le=2**64 - 1)] | None = None
    ignore_eos: bool | None = None
    echo: bool | None = None
    response_format: ResponseFormat = ResponseFormat(type="text")
    grammar: str = ""
    include_stopped_by: bool = False  # only if asked, as no end token may show in a reply

    @abstractmethod
    def to_request(self) -> Request: ...

    def request_for(self, prompts: tuple[Prompt, ...]) -> Request:
        stop = (self.stop,) if isinstance(self.stop, str) else tuple(self.stop)
        schema = self.response_format.to_schema()
        if schema is not None and self.grammar:
            raise InvalidRequest("Give response_format or grammar, not both.", param="grammar")
        return Request(
            model=self.model,
            prompts=prompts,
            choices_per_prompt=self.n,
            settings=self._settings(),
            stop=tuple(filter(None, stop)),
            demands=OutputConstraints(json_schema=schema, gbnf=self.grammar),
            notices=self._check_extras(),
        )

    def _settings(self) -> dict[str, object]:
        settings = {name: getattr(self, name) for name in DEFAULTS if name in self.model_fields_set}
        if self.max_completion_tokens is not None:
            settings["max_tokens"] = self.max_completion_tokens
        # Clients of LocalAI and llama.cpp write "no limit" and "random" in these ways.
        if settings.get("max_tokens") in (0, -1):
            settings["max_tokens"] = None
        if settings.get("seed") == -1:
            settings["seed"] = None
        return settings

    def _check_extras(self) -> tuple[Notice, ...]:
        extras = self.model_extra or {}
        for name, neutral in self.UNSUPPORTED.items():
            if name in extras and not any(_same(extras[name], value) for value in neutral):
                raise InvalidRequest(f"{name} is not supported. Leave it out.", param=name)
        ignored = [name for name in extras if name not in self.HARMLESS | self.UNSUPPORTED.keys()]
        message = (
            f"These fields of the request were ignored: {', '.join(map(repr, ignored))[:500]}."
        )
        return (Notice(NoticeCode.FIELD_IGNORED, message),) if ignored else ()


def _same(first: object, second: object) -> bool:
    return type(first) is type(second) and first == second  # to Python, 0 equals False


class CompletionBody(GenerationBody):
    UNSUPPORTED: ClassVar = {"suffix": ("",), "best_of": (1,), "tools": ([],)}

    prompt: str | Annotated[Items[str], Field(min_length=1)] | Tokens | Items[Tokens] = ""
    logprobs: TopLogprobs | Literal[False] = False

    def to_request(self) -> Request:
        if self.echo and self.logprobs is not False:
            raise InvalidRequest(
                "logprobs with echo asks for the prompt's own log-probabilities, which Podium does "
                "not compute. Leave one of them out.",
                param="logprobs",
            )
        top_logprobs = None if self.logprobs is False else self.logprobs
        return replace(self.request_for(self._prompts()), top_logprobs=top_logprobs)

    def _prompts(self) -> tuple[Prompt, ...]:
        prompt: Any = self.prompt
        if not prompt and not isinstance(prompt, str):
            raise InvalidRequest("prompt is an empty list. Give a text.", param="prompt")
        several = [prompt] if isinstance(prompt, str) or isinstance(prompt[0], int) else prompt
        return tuple(item if isinstance(item, str) else tuple(item) for item in several)
