"""Simpler forms of a tool's parameters, for templates that walk a schema and trip over it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from orchestrator.conversation import Tool
from orchestrator.prompt.jinja.message_format import to_json

_SCALARS = ("string", "integer", "number", "boolean")


def complete_schema(tool: Tool) -> Tool:
    """Writes out the keys that a schema may omit and templates count on."""
    properties = {
        name: {**schema, "description": schema.get("description", "")}
        if isinstance(schema, Mapping)
        else schema
        for name, schema in _properties(tool).items()
    }
    required = tool.parameters.get("required", [])
    parameters = {"type": "object", **tool.parameters, "properties": properties}
    return replace(tool, parameters=parameters | {"required": required})


def flatten_schema(tool: Tool) -> Tool:
    """Leaves each parameter a bare type. The whole schema moves into the description."""
    properties = {name: _flat(schema) for name, schema in _properties(tool).items()}
    required = tool.parameters.get("required")
    parameters = {
        "type": "object",
        "properties": properties,
        "required": required if isinstance(required, list) else [],
    }
    if parameters == complete_schema(tool).parameters:
        return replace(tool, parameters=parameters)
    description = f"{tool.description} Arguments follow this schema: {to_json(tool.parameters)}"
    return replace(tool, description=description.lstrip(), parameters=parameters)


def _properties(tool: Tool) -> Mapping[str, Any]:
    properties = tool.parameters.get("properties")
    return properties if isinstance(properties, Mapping) else {}


def _flat(schema: object) -> dict[str, str]:
    given = schema if isinstance(schema, Mapping) else {}
    types = given["type"] if isinstance(given.get("type"), list) else [given.get("type")]
    # Any other name sends some templates into endless recursion.
    kind = next((each for each in types if each in _SCALARS), "")
    return {"type": kind, "description": str(given.get("description") or "")}
