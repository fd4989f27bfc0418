"""Finds the route that a path means, before anything decides who may call it.

A route that is declared under /v1 also answers without that, unless another route has the shorter
path. A proxy may strip its prefix or keep it, and a last slash is forgiven.
"""

from collections.abc import Sequence

from fastapi.routing import RouteContext
from starlette.types import ASGIApp, Receive, Scope, Send

from orchestrator.api.http.origin import external_origin


def tags_of(scope: Scope) -> Sequence[str]:
    """Those of the route that will take this request."""
    tags: Sequence[str] = scope["state"]["tags"]
    return tags


class PathMiddleware:
    def __init__(self, app: ASGIApp, routes: Sequence[RouteContext]) -> None:
        self._app = app
        self._routes = routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            spellings = _spellings(scope["path"], external_origin(scope).prefix)
            scope["path"], scope["state"]["tags"] = self._find(spellings, scope["method"])
        await self._app(scope, receive, send)

    def _find(self, spellings: list[str], method: str) -> tuple[str, Sequence[str]]:
        for_other_method = None
        for path in spellings:
            for route in self._routes:
                if route.path_regex.match(path):
                    if not route.methods or method in route.methods:
                        return path, getattr(route, "tags", ())  # a mount has none
                    for_other_method = for_other_method or path
        return for_other_method or spellings[0], ()


def _spellings(path: str, prefix: str) -> list[str]:
    paths = [path]
    if prefix and f"{path}/".startswith(f"{prefix}/"):
        paths.append(path.removeprefix(prefix))
    paths = [one.removesuffix("/") or "/" for one in paths]
    # Under the prefix /api, /api/embeddings is OpenAI's route. Ollama's is /api/api/embeddings.
    first = [paths[-1], f"/v1{paths[-1]}"] if prefix == "/api" else []
    return [*first, *paths, *(f"/v1{one}" for one in paths), path]
