"""The base of the bodies that generate text, with the fields that each of their routes accepts."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from orchestrator.api.common.ignored import IgnoredFields
from orchestrator.api.common.sampling import INT32_MAX, SamplingFields, TokenLimit
from orchestrator.api.http.bodies import Items, RequestFields, required
from orchestrator.conversation import OutputConstraints
from orchestrator.errors import InvalidRequest
from orchestrator.notice import Notice, NoticeCode
from orchestrator.request import Prompt, Request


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
        if self.type == "json_schema":
            schema = required(schema, "response_format.json_schema")
        return schema or {"type": "object"}


class _LeadingFields(RequestFields):
    """In a base class, so that they are checked and documented before the sampling fields."""

    model: str
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: Annotated[int, Field(ge=1, le=INT32_MAX)] = 1
    stop: str | Items[str] = []
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None


class GenerationBody(SamplingFields, _LeadingFields):
    """A subclass adds its dialect's prompt fields, and translates them in `to_request`."""

    # Ignored with no warning: they concern a hosted service, and change no answer.
    HARMLESS: ClassVar = frozenset(
        {"user", "metadata", "store", "service_tier", "safety_identifier", "prediction"}
        | {"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"}
    )
    # Ignoring these would give a wrong answer, unless they have a value that asks for nothing.
    UNSUPPORTED: ClassVar[dict[str, tuple[object, ...]]] = {}

    echo: bool | None = None
    response_format: ResponseFormat = ResponseFormat(type="text")
    grammar: str = ""
    include_stopped_by: bool = False  # only if asked, as no end token may show in a reply
    include_explanation: bool = False

    @abstractmethod
    def to_request(self) -> Request: ...

    def request_for(self, prompts: tuple[Prompt, ...]) -> Request:
        stop = (self.stop,) if isinstance(self.stop, str) else tuple(self.stop)
        schema = self.response_format.to_schema()
        if schema is not None and self.grammar:
            raise InvalidRequest("Give response_format or grammar, not both.", param="grammar")
        limit = self.max_completion_tokens
        return Request(
            model=self.model,
            prompts=prompts,
            choices_per_prompt=self.n,
            settings=self.to_settings(self.max_tokens if limit is None else limit),
            stop=tuple(filter(None, stop)),
            demands=OutputConstraints(json_schema=schema, gbnf=self.grammar),
            notices=self._check_extras(),
            explains=self.include_explanation,
        )

    def _check_extras(self) -> tuple[Notice, ...]:
        extras = self.model_extra or {}
        for name, neutral in self.UNSUPPORTED.items():
            if name in extras and not any(_same(extras[name], value) for value in neutral):
                raise InvalidRequest(f"{name} is not supported. Leave it out.", param=name)
        omissions = IgnoredFields()
        for name in extras:
            if name not in self.HARMLESS and name not in self.UNSUPPORTED:
                omissions.add(NoticeCode.FIELD_IGNORED, name)
        return omissions.notices()


def _same(first: object, second: object) -> bool:
    return type(first) is type(second) and first == second  # to Python, 0 equals False
