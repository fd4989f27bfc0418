"""The OpenAPI document. Routes read their own bodies, so they say here what those are:

@router.post("/v1/rerank")
@described(takes=RerankBody, gives=Ranking)
async def rerank(request: Request) -> Response: ...

A reply that is the function's return type needs no `gives`. Keys and errors are added to all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.routing import iter_route_contexts
from pydantic import BaseModel, ConfigDict, TypeAdapter

from orchestrator.api.http.bodies import Json
from orchestrator.api.http.responses import JSON_LINES
from orchestrator.api.http.tags import PUBLIC

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])

JSON = "application/json"
SCHEMAS = "#/components/schemas/{model}"
KEY_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "header": {"type": "apiKey", "in": "header", "name": "x-api-key"},
}
ERRORS = {
    "400": "The request is wrong or past a limit.",
    "401": "A key is needed.",
    "403": "The key, the Host or the Origin is not allowed, or the model is disabled.",
    "404": "There is no such model or thing.",
    "413": "The body is over --upload-limit.",
    "429": "The model's queue is full. See Retry-After.",
    "500": "The model's config is broken, or its worker failed.",
    "503": "The model cannot be loaded now.",
}


class ResponseSchema(BaseModel):
    """The shape of a reply. It costs nothing until the document is asked for."""

    model_config = ConfigDict(defer_build=True)


class ErrorDetail(ResponseSchema):
    message: str
    type: str
    code: str
    param: str | None = None


class Error(ResponseSchema):
    error: ErrorDetail


class OllamaError(ResponseSchema):
    error: str


@dataclass(frozen=True)
class _Description:
    takes: Any
    gives: Any
    streams: Any
    media_type: str


def described(
    *, takes: Any = None, gives: Any = None, streams: Any = None, media_type: str = JSON
) -> Callable[[Endpoint], Endpoint]:
    """Each is a type that pydantic knows. `streams` is an event's, and `media_type` the body's."""

    def note(endpoint: Endpoint) -> Endpoint:
        vars(endpoint)["described"] = _Description(takes, gives, streams, media_type)
        return endpoint

    return note


def build_document(app: FastAPI, *, needs_key: bool) -> Json:
    document = get_openapi(title=app.title, version=app.version, routes=app.routes)
    components = document.setdefault("components", {})
    components["securitySchemes"] = KEY_SCHEMES
    document["security"] = [{name: []} for name in KEY_SCHEMES] + ([] if needs_key else [{}])
    schemas = _Schemas(components.setdefault("schemas", {}))
    for route in iter_route_contexts(app.routes):
        is_ollamas = str(route.path_format).startswith("/api/")
        error = {JSON: {"schema": schemas.refer_to(OllamaError if is_ollamas else Error)}}
        for method in route.methods or ():
            operation = document["paths"].get(route.path_format, {}).get(method.lower())
            if operation is None:
                continue
            operation["responses"].pop("422", None)  # ours is a 400
            if PUBLIC in route.tags:
                operation["security"] = []
            else:
                for status, cause in ERRORS.items():
                    operation["responses"][status] = {"description": cause, "content": error}
            if description := getattr(route.endpoint, "described", None):
                _describe(operation, description, schemas, is_ollamas)
    return document


class _Schemas:
    def __init__(self, named: Json) -> None:
        self._named = named
        for unused in ("HTTPValidationError", "ValidationError"):
            named.pop(unused, None)

    def refer_to(self, kind: Any) -> Json:
        # Inside a list, the type itself gets a name too.
        schema = TypeAdapter(list[kind]).json_schema(ref_template=SCHEMAS)
        for name, definition in schema.get("$defs", {}).items():
            if self._named.setdefault(name, definition) != definition:
                raise TypeError(f"Two types in the OpenAPI document are called {name}. Rename one.")
        reference: Json = schema["items"]
        return reference


def _describe(
    operation: Json, description: _Description, schemas: _Schemas, is_ollamas: bool
) -> None:
    if description.takes:
        content = {description.media_type: {"schema": schemas.refer_to(description.takes)}}
        operation["requestBody"] = {"required": True, "content": content}
    replies = operation["responses"]["200"].setdefault("content", {})
    if description.gives:
        replies[JSON] = {"schema": schemas.refer_to(description.gives)}
    if description.streams:
        event = schemas.refer_to(description.streams | (OllamaError if is_ollamas else Error))
        # OpenAPI 3.1 has no place for the schema of an event.
        replies[JSON_LINES if is_ollamas else "text/event-stream"] = {"x-event-data": event}
