"""Tells from a body's fields which route it was written for."""

from collections.abc import Iterator
from typing import Any, Literal

from orchestrator.api.http.bodies import Json

Route = Literal[
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/edits",
    "/v1/messages",
    "/v1/responses",
    "/completion",
    "/infill",
    "/api/chat",
    "/api/generate",
]

OLLAMA_FIELDS = ("options", "keep_alive", "think", "format")
# Without `messages`, the first of these of which the body has a field.
OWN_FIELDS: dict[Route, tuple[str, ...]] = {
    "/infill": ("input_prefix", "input_suffix", "input_extra"),
    "/v1/edits": ("instruction",),
    "/v1/responses": ("input", "instructions", "previous_response_id"),
    "/completion": ("n_predict", "n_indent", "n_probs", "samplers", "cache_prompt"),
    "/api/generate": (*OLLAMA_FIELDS, "raw", "system", "template", "context", "images"),
}
OLLAMA_MESSAGE_FIELDS = frozenset({"images", "thinking", "tool_name"})
ANTHROPIC_FIELDS = ("system", "stop_sequences", "thinking", "output_config", "output_format")
ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "image")


def route_for(data: Json, *, from_anthropic_client: bool) -> Route:
    given = {name for name, value in data.items() if value is not None}
    if "messages" not in data:
        routes = (route for route, fields in OWN_FIELDS.items() if given.intersection(fields))
        return next(routes, "/v1/completions")
    messages, tools = [*_objects(data["messages"])], [*_objects(data.get("tools"))]
    if given.intersection(OLLAMA_FIELDS) or any(
        OLLAMA_MESSAGE_FIELDS & one.keys() for one in messages
    ):
        return "/api/chat"
    if any("function" in tool for tool in tools) or any(map(_is_openais, messages)):
        return "/v1/chat/completions"
    blocks = (block for message in messages for block in _objects(message.get("content")))
    is_anthropics = (
        from_anthropic_client
        or given.intersection(ANTHROPIC_FIELDS)
        or any("name" in tool for tool in tools)
        or any(block.get("type") in ANTHROPIC_BLOCKS for block in blocks)
    )
    return "/v1/messages" if is_anthropics else "/v1/chat/completions"


def _is_openais(message: Json) -> bool:
    return message.get("role") in ("developer", "tool") or "tool_calls" in message


def _objects(value: Any) -> Iterator[Json]:
    """Nothing has been validated yet."""
    return (item for item in (value if isinstance(value, list) else ()) if isinstance(item, dict))
