"""The limits on a request's JSON, messages, choices and stop strings.

`read_json` applies those on JSON. A route that generates text also calls
`check_request(limits_of(request), body.to_request())`.
"""

from typing import Any

from starlette.requests import HTTPConnection

from orchestrator.api.settings import Limits
from orchestrator.conversation import Conversation
from orchestrator.errors import InvalidRequest
from orchestrator.request import Request


def limits_of(request: HTTPConnection) -> Limits:
    limits: Limits = request.app.state.limits
    return limits


def check_json(limits: Limits, data: dict[str, Any]) -> None:
    """Before validation, which costs far more for each value than this does."""
    if isinstance(messages := data.get("messages"), list):
        _check_messages(limits, len(messages))
    level: list[Any] = [data]
    num_objects = num_values = 0
    for _ in range(limits.max_json_depth):
        num_objects += len(level)
        things = "JSON objects and arrays or more"
        _at_most(limits.max_json_objects, num_objects, things, "--max-json-objects")
        num_values += sum(map(len, level))
        _at_most(limits.max_json_values, num_values, "JSON values or more", "--max-json-values")
        groups = (group.values() if isinstance(group, dict) else group for group in level)
        level = [value for group in groups for value in group if isinstance(value, (dict, list))]
        if not level:
            return
    raise too_deep(limits)


def too_deep(limits: Limits) -> InvalidRequest:
    return InvalidRequest(
        f"The JSON is nested more than {limits.max_json_depth} deep. "
        "Flatten it, or raise --max-json-depth."
    )


def check_request(limits: Limits, request: Request) -> Request:
    """Returns the request if it is within the limits."""
    num_choices = len(request.prompts) * request.choices_per_prompt
    param = "n" if len(request.prompts) == 1 else "prompt"
    _at_most(limits.max_choices, num_choices, "choices", "--max-choices", param)
    _at_most(limits.max_stops, len(request.stop), "stop strings", "--max-stops", "stop")
    for prompt in request.prompts:
        if isinstance(prompt, Conversation):
            _check_messages(limits, len(prompt.messages))
    return request


def _check_messages(limits: Limits, count: int) -> None:
    _at_most(limits.max_messages, count, "messages", "--max-messages", "messages")


def _at_most(limit: int, count: int, things: str, flag: str, param: str | None = None) -> None:
    if count > limit:
        raise InvalidRequest(
            f"The request has {count} {things}, and the limit is {limit}. "
            f"Send fewer, or raise {flag}.",
            param=param,
        )
