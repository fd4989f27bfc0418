"""The server's address as the client sees it, which differs behind a proxy.

Every link in a reply is made by `external_url(request, "/models/jobs/1")`.
"""

from dataclasses import dataclass

from starlette.requests import HTTPConnection
from starlette.types import Scope


@dataclass(frozen=True)
class ExternalOrigin:
    host: str  # with its port, if the client gave one
    prefix: str  # empty, or /like/this
    scheme: str = ""  # empty is the request's


def external_origin(scope: Scope) -> ExternalOrigin:
    origin: ExternalOrigin = scope["state"]["external_origin"]
    return origin


def external_url(request: HTTPConnection, path: str) -> str:
    """`path` starts with a slash, and is already percent-encoded."""
    origin = external_origin(request.scope)
    return f"{origin.scheme or request.scope['scheme']}://{origin.host}{origin.prefix}{path}"
