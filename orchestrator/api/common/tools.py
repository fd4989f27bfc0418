"""A request's tools and its choice among them, with the checks that every dialect applies."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from orchestrator.api.http.half_characters import mend_escapes
from orchestrator.conversation import OutputConstraints, Tool, ToolCall
from orchestrator.errors import InvalidRequest

# Wider than OpenAI's rule, as MCP servers use dots and slashes, but nothing a call's syntax needs.
ToolName = Annotated[str, Field(pattern=r"^[\w.:/-]{1,128}$")]
Mode = Literal["none", "auto", "required"]


@dataclass(frozen=True)
class ToolChoice:
    mode: Mode | Literal["named"] = "auto"  # "named" is exactly one call, of the one tool named
    names: tuple[str, ...] | None = None  # the tools that may be called; None is all of them


@dataclass(frozen=True)
class ToolSelection:
    tools: Sequence[Tool]
    choice: ToolChoice = ToolChoice()
    parallel: bool = True

    def callable_tools(self) -> tuple[Tool, ...]:
        """The tools that the model is shown. Raises if the choice cannot be honoured."""
        by_name: dict[str, Tool] = {}
        for tool in self.tools:
            if tool.name in by_name:
                message = f"Two tools are called {tool.name}. Rename one."
                raise InvalidRequest(message, param="tools")
            by_name[tool.name] = tool
        if self.choice.mode == "none":
            return ()
        names = tuple(by_name) if self.choice.names is None else self.choice.names
        if unknown := [name for name in names if name not in by_name]:
            message = f"tool_choice names {unknown[0]}, which is not in tools. Add it there."
            raise InvalidRequest(message, param="tool_choice")
        if self.choice.mode == "required" and not names:
            message = "tool_choice requires a call, but there are no tools. Give some."
            raise InvalidRequest(message, param="tool_choice")
        return tuple(by_name[name] for name in dict.fromkeys(names))

    def constrain(self, constraints: OutputConstraints) -> OutputConstraints:
        """Adds whether the reply must be a call, and whether it may be several."""
        return replace(
            constraints,
            must_call=self.choice.mode in ("required", "named"),
            parallel_calls=self.parallel and self.choice.mode != "named",
        )


def tool_call(identifier: str, name: str, arguments: str | Mapping[str, Any]) -> ToolCall:
    """A call in the history. Clients send its arguments as JSON text or as an object."""
    if isinstance(arguments, str):
        return ToolCall(identifier, name, mend_escapes(arguments.encode()).decode())
    return ToolCall(identifier, name, json.dumps(arguments, ensure_ascii=False))
