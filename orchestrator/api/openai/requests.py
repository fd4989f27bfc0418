"""The body of a completion."""

from dataclasses import replace
from typing import ClassVar, Literal

from orchestrator.api.common.generation import GenerationBody
from orchestrator.api.common.prompts import Prompts, to_prompts
from orchestrator.api.common.sampling import TopLogprobs
from orchestrator.errors import InvalidRequest
from orchestrator.request import Infill, Prompt, Request


class CompletionBody(GenerationBody):
    UNSUPPORTED: ClassVar = {"best_of": (1,), "tools": ([],)}

    prompt: Prompts = ""
    suffix: str = ""
    logprobs: TopLogprobs | Literal[False] = False

    def to_request(self) -> Request:
        if self.echo and self.logprobs is not False:
            raise InvalidRequest(
                "logprobs with echo asks for the prompt's own log-probabilities, which Podium does "
                "not compute. Leave one of them out.",
                param="logprobs",
            )
        top_logprobs = None if self.logprobs is False else self.logprobs
        prompts = to_prompts(self.prompt)
        if self.suffix:
            prompts = tuple(map(self._around, prompts))
        return replace(self.request_for(prompts), top_logprobs=top_logprobs, raw=bool(self.suffix))

    def _around(self, prompt: Prompt) -> Infill:
        if self.echo or not isinstance(prompt, str):
            message = "suffix needs a prompt that is text, and no echo. Change one of them."
            raise InvalidRequest(message, param="suffix")
        return Infill(prompt, self.suffix)
