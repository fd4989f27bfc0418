"""The `prompt` of a completion: a text or token ids, or a list of either."""

from typing import Annotated, Any

from pydantic import Field, StrictInt

from orchestrator.api.common.sampling import INT32_MAX
from orchestrator.api.http.bodies import Items
from orchestrator.errors import InvalidRequest
from orchestrator.request import Prompt

Tokens = Annotated[Items[Annotated[StrictInt, Field(ge=0, le=INT32_MAX)]], Field(min_length=1)]
Prompts = str | Annotated[Items[str], Field(min_length=1)] | Tokens | Items[Tokens]


def to_prompts(prompt: Any) -> tuple[Prompt, ...]:
    if not prompt and not isinstance(prompt, str):
        raise InvalidRequest("prompt is an empty list. Give a text.", param="prompt")
    several = [prompt] if isinstance(prompt, str) or isinstance(prompt[0], int) else prompt
    return tuple(item if isinstance(item, str) else tuple(item) for item in several)
