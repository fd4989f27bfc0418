"""The one place where an error gets its HTTP status and body.

`ERROR_FORMATS` picks the body by the request's path, for a route's own errors, for the refusals of
middleware, and for an error inside a stream. A new dialect adds a line there.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import Scope

from orchestrator import errors

log = logging.getLogger("podium.api")

STATUSES: dict[type[Exception], int] = {
    errors.HeadersTooLarge: 431,
    errors.TooLarge: 413,
    errors.RequestTimeout: 408,
    errors.InvalidRequest: 400,
    errors.RequestCancelled: 400,  # some clients retry every other status
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.ModelDisabled: 403,
    errors.UnknownModel: 404,
    errors.UnknownRequest: 404,
    errors.QueueFull: 429,
    errors.LoadFailed: 503,
    errors.RetryLater: 503,
}
# Official clients retry a 5xx unless told not to, and these would only fail again.
NOT_WORTH_RETRYING = (
    errors.BrokenConfig,
    errors.LoadFailed,
    errors.PoisonRequest,
    errors.RequestCancelled,
)

ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


@dataclass(frozen=True)
class ErrorInfo:
    status: int
    message: str
    code: str
    param: str | None = None
    overflow: errors.ContextOverflow | None = None


@dataclass(frozen=True)
class ErrorFormat:
    body: Callable[[ErrorInfo], dict[str, Any]]
    event: str = ""  # its name in a stream, where the dialect names events
    statuses: Mapping[str, int] = field(default_factory=dict)  # by code, where they are not ours


def _openai_body(fault: ErrorInfo) -> dict[str, Any]:
    kind = "invalid_request_error" if fault.status < 500 else "server_error"
    return {
        "error": {"message": fault.message, "type": kind, "param": fault.param, "code": fault.code}
    }


def _anthropic_body(fault: ErrorInfo) -> dict[str, Any]:
    usual = "invalid_request_error" if fault.status < 500 else "api_error"
    kind = ANTHROPIC_TYPES.get(fault.status, usual)
    message = _anthropic_overflow(fault.overflow) if fault.overflow else fault.message
    return {"type": "error", "error": {"type": kind, "message": message, "code": fault.code}}


def _ollama_body(fault: ErrorInfo) -> dict[str, Any]:
    """Its clients have no code to go by, and look for these words."""
    is_missing = fault.code == errors.UnknownModel.code
    return {"error": f"model not found. {fault.message}" if is_missing else fault.message}


def _openai_overflow(error: errors.ContextOverflow) -> str:
    """Clients look for OpenAI's own first sentence, and then shorten their history."""
    return f"This model's maximum context length is {error.context_size} tokens. {error.message}"


def _anthropic_overflow(error: errors.ContextOverflow) -> str:
    """Claude Code drops the difference of the two numbers, so that must not be 0."""
    most = min(error.context_size, error.prompt_tokens - 1)
    return f"prompt is too long: {error.prompt_tokens} tokens > {most} maximum. {error.message}"


# By the start of the path. The first that fits is used.
ERROR_FORMATS = {
    "/v1/messages": ErrorFormat(_anthropic_body, event="error"),
    "/api/": ErrorFormat(
        _ollama_body, statuses={errors.QueueFull.code: 503, errors.LoadFailed.code: 500}
    ),
    "": ErrorFormat(_openai_body),
}


def error_format_of(scope: Scope) -> ErrorFormat:
    return next(shape for start, shape in ERROR_FORMATS.items() if scope["path"].startswith(start))


def error_info(error: Exception) -> ErrorInfo:
    if isinstance(error, errors.ContextOverflow) and error.context_size:
        return ErrorInfo(400, _openai_overflow(error), error.code, error.param, overflow=error)
    if isinstance(error, errors.PodiumError):
        status = next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 500)
        return ErrorInfo(status, error.message, error.code, error.param)
    if not isinstance(error, HTTPException):
        log.error("A request failed unexpectedly", exc_info=error)
        return ErrorInfo(
            500, "Podium failed unexpectedly. Its log says why.", errors.PodiumError.code
        )
    if isinstance(error.__cause__, errors.PodiumError):  # FastAPI wraps what reading a form raises
        return error_info(error.__cause__)
    if error.status_code in (404, 405):
        message = f"{error.detail}. /openapi.json lists the routes."
        return ErrorInfo(error.status_code, message, "no_route")
    return ErrorInfo(error.status_code, error.detail, errors.InvalidRequest.code)


def error_response(error: Exception, scope: Scope) -> JSONResponse:
    if isinstance(error, HTTPException) and isinstance(error.__cause__, errors.PodiumError):
        error = error.__cause__
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if isinstance(error, errors.RequestTimeout):
        headers["connection"] = "close"
    if isinstance(error, errors.AdminUnauthorized | errors.NotAdmin):
        headers["x-admin-key-needed"] = "true"  # the web page then asks for that kind
    if isinstance(error, errors.Unauthorized):
        headers["www-authenticate"] = "Bearer"
    elif isinstance(error, errors.RetryLater) and error.retry_after:
        headers["retry-after"] = str(error.retry_after)
    elif isinstance(error, (errors.RetryLater, *NOT_WORTH_RETRYING)):
        headers["x-should-retry"] = "false"
    fault, shape = error_info(error), error_format_of(scope)
    return JSONResponse(shape.body(fault), shape.statuses.get(fault.code, fault.status), headers)
