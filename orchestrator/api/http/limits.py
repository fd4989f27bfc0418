"""The limits on a request's JSON, messages, choices and stop strings.

`read_json` applies those on JSON. A route that generates text also calls
`check_request(limits_of(request), body.to_request())`.
"""

from collections.abc import Sized
from typing import Any

from starlette.requests import HTTPConnection

from orchestrator.api.settings import Limits
from orchestrator.conversation import Conversation
from orchestrator.errors import InvalidRequest
from orchestrator.request import Edit, Infill, Prompt, Request

TOKEN_LISTS = ("logit_bias", "suppress_tokens")
MOST_LISTED_TOKENS = 300_000  # more than the largest vocabulary has
VALUES_FLAG = "--max-json-values"
MOST_FIELDS = 250_000  # in all of a body's objects but logit_bias; each costs as much as 10 numbers
MOST_TOOLS = 10_000
MOST_STOP_CHARS = 1024


def limits_of(request: HTTPConnection) -> Limits:
    limits: Limits = request.app.state.limits
    return limits


def check_unparsed(limits: Limits, body: bytes) -> None:
    """Parsing a million distinct keys takes most of a second, and counting them takes none."""
    count = body.count(b'":') - body.count(b'\\":')
    # With many objects, a limit that says more may apply.
    if count > MOST_LISTED_TOKENS + MOST_FIELDS and body.count(b"{") <= limits.max_messages:
        raise InvalidRequest(
            f"The request has {count} fields of JSON objects. The limit is {MOST_LISTED_TOKENS} in "
            f"logit_bias, and {MOST_FIELDS} in all others. Send fewer.",
            param="logit_bias" if b'"logit_bias"' in body else None,
        )


def check_json(limits: Limits, data: dict[str, Any]) -> None:
    """Before validation, which costs far more for each value than this does."""
    if isinstance(messages := data.get("messages"), list):
        _check_messages(limits, len(messages))
    param = "input" if "instruction" in data else "prompt"
    if isinstance(texts := data.get(param), list) and texts and isinstance(texts[0], str):
        _at_most(limits.max_choices, len(texts), "choices or more", "--max-choices", param)
    for name in TOKEN_LISTS:
        if isinstance(tokens := data.get(name), dict | list):
            _at_most(MOST_LISTED_TOKENS, len(tokens), f"tokens in {name}", param=name)
    level: list[Any] = [data]
    num_objects = num_values = num_fields = num_tools = 0
    biases = data.get("logit_bias")
    for _ in range(limits.max_json_depth):
        num_objects += len(level)
        things = "JSON objects and arrays or more"
        _at_most(limits.max_json_objects, num_objects, things, "--max-json-objects")
        num_values += sum(map(len, level))
        _at_most(limits.max_json_values, num_values, "JSON values or more", VALUES_FLAG)
        objects = [one for one in level if isinstance(one, dict) and one is not biases]
        tools = (one.get("tools") for one in objects)  # namespaces and input items have them too
        num_tools += sum(len(some) for some in tools if isinstance(some, list))
        _at_most(MOST_TOOLS, num_tools, "tools or more", param="tools")
        num_fields += sum(map(len, objects))
        _at_most(MOST_FIELDS, num_fields, "fields of JSON objects or more")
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
    longest_stop = max(map(len, request.stop), default=0)
    _at_most(MOST_STOP_CHARS, longest_stop, "characters in a stop string", param="stop")
    for name in TOKEN_LISTS:
        if isinstance(tokens := request.settings.get(name), Sized):
            things = f"tokens in {name} for all its choices together"
            _at_most(limits.max_json_values, len(tokens) * num_choices, things, VALUES_FLAG, name)
    repeated_mb = sum(map(_shared_length, request.prompts[1:])) // 2**20
    things = "MB of suffix or instruction for all its prompts together"
    _at_most(limits.upload_limit, repeated_mb, things, "--upload-limit", param)
    for prompt in request.prompts:
        if isinstance(prompt, Conversation):
            _check_messages(limits, len(prompt.messages))
            _check_arguments(limits, prompt)
    return request


def _shared_length(prompt: Prompt) -> int:
    """Of the text that a body holds once, and each of its prompts repeats."""
    if isinstance(prompt, Edit):
        return len(prompt.instruction)
    return len(prompt.suffix) if isinstance(prompt, Infill) else 0


def _check_arguments(limits: Limits, conversation: Conversation) -> None:
    """They are JSON inside a string, which a template gets parsed. Counting is far quicker."""
    texts = (call.arguments for message in conversation.messages for call in message.tool_calls)
    count = sum(text.count(mark) for text in texts for mark in ",[{")
    things = "commas and opening brackets in the arguments of its calls"
    _at_most(limits.max_json_values, count, things, VALUES_FLAG, "messages")


def _check_messages(limits: Limits, count: int) -> None:
    _at_most(limits.max_messages, count, "messages", "--max-messages", "messages")


def _at_most(limit: int, count: int, things: str, flag: str = "", param: str | None = None) -> None:
    if count > limit:
        raise InvalidRequest(
            f"The request has {count} {things}, and the limit is {limit}. "
            + (f"Send fewer, or raise {flag}." if flag else "Send fewer."),
            param=param,
        )
