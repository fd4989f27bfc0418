"""Puts the routes together, and what every request passes on its way to one.

For a new router: `access.py` says who may call it, `limits.py` how much it takes, `proxy.py` how it
links to itself, `openapi.py` how it is described, and `errors.py` how it fails.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect

from orchestrator.api.http.bodies import validation_error
from orchestrator.api.http.errors import error_response
from orchestrator.api.http.openapi import build_document
from orchestrator.api.http.origin import external_url
from orchestrator.api.middleware.access import AccessMiddleware
from orchestrator.api.middleware.crowding import CrowdingMiddleware
from orchestrator.api.middleware.metrics import Metrics
from orchestrator.api.middleware.observability import CLIENT_LEFT, ObservabilityMiddleware
from orchestrator.api.middleware.paths import PathMiddleware
from orchestrator.api.middleware.proxy import ForwardedHeadersMiddleware
from orchestrator.api.middleware.upload_limit import UploadLimitMiddleware
from orchestrator.api.podium.health import health_routes
from orchestrator.api.podium.metrics import metrics_routes
from orchestrator.api.podium.page import page_routes, root_routes
from orchestrator.api.routes import all_routes
from orchestrator.api.settings import HttpSettings
from orchestrator.errors import PodiumError
from orchestrator.service.service import Service


def create_app(service: Service, settings: HttpSettings) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await service.start()
        yield
        await service.close()

    # With no openapi_url there are no interactive docs, which would load another host's scripts.
    app = FastAPI(
        title="Podium",
        version=version("podium"),
        lifespan=lifespan,
        openapi_url=None,
        redirect_slashes=False,  # a redirect would lose a proxy's prefix
    )
    app.state.limits = settings.limits
    for kind in (PodiumError, HTTPException, RequestValidationError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _on_error)

    metrics = Metrics()
    for router in (*all_routes(service, settings.keep_alive_seconds), health_routes(service)):
        app.include_router(router)
    if settings.serve_metrics:
        app.include_router(metrics_routes(service, metrics))
    app.include_router(page_routes() if settings.serve_page else root_routes())
    document = cache(lambda: build_document(app, needs_key=bool(settings.access.api_keys)))

    @app.get("/openapi.json")
    async def openapi(request: Request) -> dict[str, Any]:
        return document() | {"servers": [{"url": external_url(request, "")}]}

    _add_middleware(app, settings, metrics)
    return app


def _add_middleware(app: FastAPI, settings: HttpSettings, metrics: Metrics) -> None:
    """A request passes them from the last to the first."""
    app.add_middleware(
        UploadLimitMiddleware,
        megabytes=settings.limits.upload_limit,
        seconds=settings.body_seconds,
        media_megabytes=settings.limits.media_allowance,
    )
    app.add_middleware(CrowdingMiddleware)
    app.add_middleware(AccessMiddleware, access=settings.access)
    if origins := settings.access.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_origin_regex=settings.access.origin_pattern,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["*"],
        )
    app.add_middleware(PathMiddleware, routes=list(iter_route_contexts(app.routes)))
    app.add_middleware(ForwardedHeadersMiddleware, proxy=settings.proxy)
    app.add_middleware(ObservabilityMiddleware, metrics=metrics)


async def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        return Response(status_code=CLIENT_LEFT)
    if isinstance(error, RequestValidationError):  # each `loc` starts with "query" or the like
        error = validation_error([{**fault, "loc": fault["loc"][1:]} for fault in error.errors()])
    return error_response(error, request.scope)
