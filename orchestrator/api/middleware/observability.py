"""Gives each request an id, a line in the log, and its share of the metrics.

    metrics = Metrics()
    app.include_router(metrics_routes(service, metrics))
    app.add_middleware(Observer, metrics=metrics)  # last, so that it sees the others' refusals

A route passes its events through `observed(request.model, service.answer(request))`. Middleware
within this one changes the scope in place: the client and the route are read from it at the end.
"""

import json
import logging
import re
import secrets
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import dataclass, field

from fastapi import APIRouter, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestrator.api.middleware.metrics import CONTENT_TYPE, Metrics
from orchestrator.errors import PodiumError
from orchestrator.events import Ended, Event, Started, Usage
from orchestrator.service.service import Service

log = logging.getLogger("podium.requests")

ID_HEADERS = (b"x-request-id", b"x-correlation-id")
SANE_ID = re.compile(rb"[\w.:/+=@-]{1,128}")
PLAIN_VALUE = re.compile(r"[\w.:/+@-]+", re.ASCII)
SHOWN_CHARS = 200
POLLED_ROUTES = ("/healthz", "/readyz", "/metrics", "/v1/backend/ps", "/models/jobs", "/web/{name}")
CLIENT_LEFT = 499  # nginx's status for it


@dataclass
class _RequestRecord:
    id: str
    began: float = field(default_factory=time.monotonic)
    status: int | None = None
    answered: bool = False
    model: str | None = None
    first_token_seconds: float | None = None
    usage: Usage | None = None
    error: str | None = None


_visit: ContextVar[_RequestRecord] = ContextVar("visit")


class ObservabilityMiddleware:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        visit = _RequestRecord(_id_of(scope))

        async def send_noted(message: Message) -> None:
            if message["type"] == "http.response.start":
                visit.status = message["status"]
                ids = [(name, visit.id.encode()) for name in ID_HEADERS]
                message = {**message, "headers": [*message.get("headers", ()), *ids]}
            elif not message.get("more_body"):
                visit.answered = True
            await send(message)

        token = _visit.set(visit)
        try:
            await self._app(scope, receive, send_noted)
        except Exception:
            visit.status, visit.error = visit.status or 500, PodiumError.code
            raise
        finally:
            _visit.reset(token)
            self._record(scope, visit)

    def _record(self, scope: Scope, visit: _RequestRecord) -> None:
        seconds = time.monotonic() - visit.began
        status = visit.status or CLIENT_LEFT
        if status == CLIENT_LEFT or not visit.answered:
            visit.error = visit.error or "client_left"
        route = _route_of(scope)
        self._metrics.note_request(route, status, seconds)
        if visit.error:
            self._metrics.note_failure(visit.error)
        # Only a model that exists has either of these.
        if visit.model and visit.first_token_seconds is not None:
            self._metrics.note_first_token(visit.model, visit.first_token_seconds)
        if visit.model and visit.usage:
            self._metrics.note_usage(visit.model, visit.usage)
        level = logging.DEBUG if route in POLLED_ROUTES else logging.INFO
        if log.isEnabledFor(level):
            log.log(level, "%s", _line(scope, visit, status, seconds))


def note_model(model: str, prompt_tokens: int = 0) -> None:
    """For a request that has no events."""
    if visit := _visit.get(None):
        visit.model = model
        visit.usage = Usage(prompt_tokens, 0, 0) if prompt_tokens else None


def note_failure(error: Exception) -> None:
    """What ended the request's work, whether or not a status could still say so."""
    if visit := _visit.get(None):
        visit.error = _code_of(error)


def observed(model: str, events: AsyncGenerator[list[Event]]) -> AsyncGenerator[list[Event]]:
    """The same events. Their figures go to the request that is being served."""
    if (visit := _visit.get(None)) is None:
        return events
    visit.model = model
    return _noting(visit, events)


async def _noting(
    visit: _RequestRecord, events: AsyncGenerator[list[Event]]
) -> AsyncGenerator[list[Event]]:
    try:
        async with aclosing(events):
            async for ready in events:
                last = ready[-1]
                if visit.first_token_seconds is None and not isinstance(last, Started):
                    visit.first_token_seconds = time.monotonic() - visit.began
                if isinstance(last, Ended):
                    visit.usage = last.usage
                yield ready
    except Exception as error:
        visit.error = _code_of(error)
        raise


def _code_of(error: Exception) -> str:
    return error.code if isinstance(error, PodiumError) else PodiumError.code


def metrics_routes(service: Service, metrics: Metrics) -> APIRouter:
    router = APIRouter()

    @router.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        text = metrics.render(await service.workers(), service.counts())
        return Response(text, media_type=CONTENT_TYPE)

    return router


def _id_of(scope: Scope) -> str:
    headers = dict(scope["headers"])
    given = (headers.get(name, b"") for name in ID_HEADERS)
    return next((one.decode() for one in given if SANE_ID.fullmatch(one)), secrets.token_hex(8))


def _route_of(scope: Scope) -> str:
    """Its pattern, as there are only so many of those."""
    return getattr(scope.get("route"), "path", "other")


def _line(scope: Scope, visit: _RequestRecord, status: int, seconds: float) -> str:
    usage, first = visit.usage, visit.first_token_seconds
    fields = {
        "id": visit.id,
        "client": scope["client"][0] if scope.get("client") else None,
        "method": scope["method"],
        "path": scope["path"],
        "status": status,
        "model": visit.model,
        "prompt_tokens": usage and usage.prompt_tokens,
        "cached_tokens": usage and usage.cached_tokens,
        "completion_tokens": usage and usage.completion_tokens,
        "first_token_ms": None if first is None else round(first * 1000),
        "duration_ms": round(seconds * 1000),
        "error": visit.error,
    }
    return " ".join(f"{key}={_quoted(value)}" for key, value in fields.items() if value is not None)


def _quoted(value: object) -> str:
    text = str(value)[:SHOWN_CHARS]
    return text if PLAIN_VALUE.fullmatch(text) else json.dumps(text)
