"""Refuses new work while requests hold nearly every connection that the server can have."""

from starlette.types import ASGIApp, Receive, Scope, Send

from orchestrator.api.http.errors import error_response
from orchestrator.api.http.request_record import note_failure
from orchestrator.api.http.tags import ADMIN
from orchestrator.api.middleware.paths import tags_of
from orchestrator.errors import TooManyConnections

IS_CROWDED = "is_crowded"  # in a request's state, from the protocol, which counts the connections
RETRY_SECONDS = 1


def too_many_connections() -> TooManyConnections:
    return TooManyConnections(
        "The server has too many connections. Try again, or raise its limit on open files.",
        retry_after=RETRY_SECONDS,
    )


class CrowdingMiddleware:
    """What only reads, such as a health check, still passes. So do the operator's commands."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_work = scope["type"] == "http" and scope["method"] == "POST"
        if is_work and scope["state"].get(IS_CROWDED) and ADMIN not in tags_of(scope):
            note_failure(error := too_many_connections())
            await error_response(error, scope)(scope, receive, send)
        else:
            await self._app(scope, receive, send)
