"""Gives each request an id, and writes its record to the log and the metrics when it ends.

This is the outermost middleware, so it also sees the requests that the others refuse. They change
the scope in place: the client, its key's name and the route are read from it at the end.
"""

import json
import logging
import re
import secrets
import time
from collections.abc import Sequence

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestrator.api.http.request_record import RequestRecord, current_record
from orchestrator.api.middleware.metrics import Metrics
from orchestrator.errors import PodiumError
from orchestrator.events import CacheAccount

log = logging.getLogger("podium.requests")

ID_HEADERS = (b"x-request-id", b"x-correlation-id")
VALID_ID = re.compile(rb"[\w.:/+=@-]{1,128}")
PLAIN_VALUE = re.compile(r"[\w.:/+@-]+", re.ASCII)
SHOWN_CHARS = 200
POLLED_ROUTES = (
    "/healthz",
    "/readyz",
    "/metrics",
    "/v1/backend/ps",
    "/v1/backend/requests",
    "/v1/backend/problems",
    "/models/installed",
    "/models/jobs",
    "/models/unfinished",
    "/web/{name}",
    "/web/{folder}/{name}",
)
POLLED_LISTING = ("/v1/models", b"polled")  # as the web page asks for it
CLIENT_LEFT = 499  # nginx's status for it


class ObservabilityMiddleware:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        record = RequestRecord(_id_of(scope))

        async def send_recorded(message: Message) -> None:
            if message["type"] == "http.response.start":
                record.status = message["status"]
                ids = [(name, record.id.encode()) for name in ID_HEADERS]
                message = {**message, "headers": [*message.get("headers", ()), *ids]}
            elif not message.get("more_body"):
                record.answered = True
            await send(message)

        token = current_record.set(record)
        try:
            await self._app(scope, receive, send_recorded)
        except Exception:
            record.status, record.error = record.status or 500, PodiumError.code
            raise
        finally:
            current_record.reset(token)
            self._report(scope, record)

    def _report(self, scope: Scope, record: RequestRecord) -> None:
        seconds = time.monotonic() - record.started
        status = record.status or CLIENT_LEFT
        if status == CLIENT_LEFT or not record.answered:
            record.error = record.error or "client_left"
        route = _route_of(scope)
        self._metrics.note_request(route, status, seconds)
        if record.error:
            self._metrics.note_failure(record.error)
        # Only a model that exists has either of these.
        if record.model and record.first_token_seconds is not None:
            self._metrics.note_first_token(record.model, record.first_token_seconds)
        if record.model and record.usage:
            self._metrics.note_usage(record.model, record.usage)
            for account in record.cache:
                self._metrics.note_cache(record.model, account)
        is_polled = route in POLLED_ROUTES or (route, scope["query_string"]) == POLLED_LISTING
        level = logging.DEBUG if is_polled else logging.INFO
        if log.isEnabledFor(level):
            log.log(level, "%s", _line(scope, record, status, seconds))


def _id_of(scope: Scope) -> str:
    headers = dict(scope["headers"])
    given = (headers.get(name, b"") for name in ID_HEADERS)
    return next((one.decode() for one in given if VALID_ID.fullmatch(one)), secrets.token_hex(8))


def _route_of(scope: Scope) -> str:
    """The route's pattern, not its path, so that the metrics have few labels."""
    return getattr(scope.get("route"), "path", "other")


def _line(scope: Scope, record: RequestRecord, status: int, seconds: float) -> str:
    usage, first = record.usage, record.first_token_seconds
    fields = {
        "id": record.id,
        "client": scope["client"][0] if scope.get("client") else None,
        "key": scope.get("key_name"),
        "method": scope["method"],
        "path": scope["path"],
        "status": status,
        "model": record.model,
        "prompt_tokens": usage and usage.prompt_tokens,
        "cached_tokens": usage and usage.cached_tokens,
        "completion_tokens": usage and usage.completion_tokens,
        "first_token_ms": None if first is None else round(first * 1000),
        "duration_ms": round(seconds * 1000),
        "error": record.error,
        **_cache_fields(record.cache),
    }
    if overflow := record.overflow:
        count = "prompt_tokens" if overflow.exact else "min_prompt_tokens"
        fields |= {count: overflow.prompt_tokens, "context_size": overflow.context_size}
    return " ".join(f"{key}={_quoted(value)}" for key, value in fields.items() if value is not None)


def _cache_fields(accounts: Sequence[CacheAccount]) -> dict[str, object]:
    """Sums over the request's prompts, and the first difference. None of it is a prompt's text."""
    fields: dict[str, object] = {}
    for source in ("memory", "disk", "read") if accounts else ():
        for name in (f"{source}_tokens", f"{source}_ms"):
            fields[name] = round(sum(getattr(account, name) for account in accounts))
    causes = dict.fromkeys(cause for account in accounts for cause in account.missed_tokens)
    fields["cache_miss"] = "+".join(causes) or None
    if difference := next(filter(None, (account.difference for account in accounts)), None):
        fields |= {
            "differs_from": difference.earlier_request_id,
            "differs_at_token": difference.token,
            "differs_in_message": difference.place.message,
            "differs_in_tool": difference.place.tool,
            "differs_at_character": difference.place.position,
        }
    return fields


def _quoted(value: object) -> str:
    text = str(value)[:SHOWN_CHARS]
    return text if PLAIN_VALUE.fullmatch(text) else json.dumps(text)
