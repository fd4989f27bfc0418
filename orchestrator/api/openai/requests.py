"""The body of a completion."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, StrictInt

from orchestrator.api.common.generation import GenerationBody
from orchestrator.api.common.sampling import INT32_MAX, TopLogprobs
from orchestrator.api.http.bodies import Items
from orchestrator.errors import InvalidRequest
from orchestrator.request import Prompt, Request

Tokens = Annotated[Items[Annotated[StrictInt, Field(ge=0, le=INT32_MAX)]], Field(min_length=1)]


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
