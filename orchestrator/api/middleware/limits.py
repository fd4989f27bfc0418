"""Holds requests to the server's limits.

The size of a body is checked for every route, and `read_json` checks what JSON can get wrong. A
route that generates calls `check_request(limits_of(request), body.to_request())`.
"""

from typing import Any

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestrator.api.http.errors import error_response
from orchestrator.api.settings import Limits
from orchestrator.conversation import Conversation
from orchestrator.errors import InvalidRequest, TooLarge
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
    """The same request, whatever its dialect."""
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


class UploadLimitMiddleware:
    """Refuses a declared length before reading anything, and counts a body that declares none."""

    def __init__(self, app: ASGIApp, megabytes: int) -> None:
        self._app = app
        self._most_bytes = megabytes * 2**20
        self._refusal = f"The body is over {megabytes} MB. Send less, or raise --upload-limit."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        if int(Headers(scope=scope).get("content-length", 0)) > self._most_bytes:
            await error_response(TooLarge(self._refusal), scope)(scope, receive, send)
            return
        num_bytes = 0

        async def receive_counted() -> Message:
            nonlocal num_bytes
            message = await receive()
            num_bytes += len(message.get("body", b""))
            if num_bytes > self._most_bytes:
                raise TooLarge(self._refusal)
            return message

        await self._app(scope, receive_counted, send)
