"""The tools of a response, as the flat list of functions that a model is offered."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic_core import from_json

from orchestrator.api.common.ignored import IgnoredFields
from orchestrator.api.common.tools import ToolChoice, ToolName
from orchestrator.api.http.bodies import Items, Json, RequestFields, required
from orchestrator.conversation import Tool
from orchestrator.errors import InvalidRequest
from orchestrator.notice import NoticeCode

CALLABLE = ("function", "custom")
SEARCH = "tool_search"  # the type of the tool that finds deferred tools, and its name to the model
# A custom tool takes free text, but a model's calls have named arguments.
FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


def flat_name(namespace: str, name: str) -> str:
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


def free_text(arguments: str) -> str:
    """The input of a custom tool's call, or all that the model wrote if it has none."""
    try:
        parsed = from_json(arguments, allow_partial="trailing-strings")
    except ValueError:
        return arguments
    text = parsed.get("input") if isinstance(parsed, dict) else None
    return text if isinstance(text, str) else arguments


class FreeTextFormat(RequestFields):
    type: Literal["text", "grammar"] = "text"
    syntax: Literal["lark", "regex"] = "lark"
    definition: str = ""


class ResponseTool(RequestFields):
    """Its type says which of the other fields count."""

    type: str
    name: ToolName | None = None
    description: str = ""
    parameters: dict[str, Any] = {}
    strict: bool = False
    format: FreeTextFormat = FreeTextFormat()
    tools: "Items[ResponseTool]" = []
    defer_loading: bool = False
    execution: str = "server"

    @property
    def is_client_search(self) -> bool:
        return self.type == SEARCH and self.execution == "client"

    def flat_names(self) -> list[str]:
        if self.type == "namespace":
            return [flat_name(self.name or "", tool.name) for tool in self.tools if tool.name]
        return [self.name] if self.name and self.type in CALLABLE else []

    def echo(self) -> Json:
        if self.type == SEARCH:
            return self.model_dump(include={"type", "execution", "description", "parameters"})
        head = {"type": self.type, "name": self.name, "description": self.description}
        if self.type == "function":
            return head | {"parameters": self.parameters, "strict": self.strict}
        if self.type == "custom":
            is_grammar = self.format.type == "grammar"
            return head | {"format": self.format.model_dump() if is_grammar else {"type": "text"}}
        return head | {"tools": [tool.echo() for tool in self.tools if tool.type in CALLABLE]}


class ChosenTool(RequestFields):
    type: str
    name: ToolName | None = None
    namespace: str = ""

    def to_name(self, param: str) -> str:
        if self.type not in CALLABLE:
            message = f"{param} asks for {self.type[:50]!r}, but Podium runs no tools itself."
            raise InvalidRequest(f"{message} Choose a function.", param=param)
        return flat_name(self.namespace, required(self.name, f"{param}.name"))


class ResponseToolChoice(ChosenTool):
    mode: Literal["auto", "required"] = "auto"
    tools: Items[ChosenTool] = []

    def to_choice(self) -> ToolChoice:
        if self.type != "allowed_tools":
            return ToolChoice("named", (self.to_name("tool_choice"),))
        names = (tool.to_name(f"tool_choice.tools[{n}]") for n, tool in enumerate(self.tools))
        return ToolChoice(self.mode, tuple(names))


@dataclass(frozen=True)
class ToolOrigin:
    """What the client calls a function that the model knows by its flat name."""

    name: str
    namespace: str = ""
    is_custom: bool = False
    is_search: bool = False


class ToolRegistry:
    def __init__(self, omissions: IgnoredFields) -> None:
        self.functions: list[Tool] = []
        self.echoes: list[Json] = []
        self._origins: dict[str, ToolOrigin] = {}
        self._omissions = omissions
        self._can_search = False

    def origin_of(self, name: str) -> ToolOrigin:
        return self._origins.get(name, ToolOrigin(name))

    def add(self, tools: Sequence[ResponseTool], param: str) -> None:
        self._can_search |= any(tool.is_client_search for tool in tools)
        for index, tool in enumerate(tools):
            where = f"{param}[{index}]"
            if tool.type == "namespace":
                namespace = required(tool.name, f"{where}.name")
                for position, member in enumerate(tool.tools):
                    preface = "" if position else tool.description  # once is enough
                    self._add_one(member, f"{where}.tools[{position}]", namespace, preface)
            else:
                self._add_one(tool, where)
            if tool.type in (*CALLABLE, "namespace") or tool.is_client_search:
                self.echoes.append(tool.echo())

    def add_deferred(self, tools: Sequence[ResponseTool], param: str) -> None:
        """Tools that came up in the conversation. A search may find the same one again."""
        found = ToolRegistry(self._omissions)
        found.add(tools, param)
        for function in found.functions:
            if function.name not in self._origins:
                self._origins[function.name] = found.origin_of(function.name)
                self.functions.append(replace(function, deferred=True))

    def _add_one(
        self, tool: ResponseTool, param: str, namespace: str = "", preface: str = ""
    ) -> None:
        if tool.is_client_search:
            self._origins[SEARCH] = ToolOrigin(SEARCH, is_search=True)
            self.functions.append(Tool(SEARCH, tool.description, tool.parameters))
            return
        if tool.type not in CALLABLE:
            self._omissions.add(NoticeCode.TOOL_IGNORED, tool.type)
            return
        origin = ToolOrigin(required(tool.name, f"{param}.name"), namespace, tool.type == "custom")
        self._omissions.add_unread("tools[]", tool)
        name, paragraphs = flat_name(namespace, origin.name), [preface, tool.description]
        if tool.format.type == "grammar":
            self._omissions.add(NoticeCode.GRAMMAR_NOT_ENFORCED, name)
            paragraphs += [f"The input follows this {tool.format.syntax} grammar:"]
            paragraphs += [tool.format.definition]
        self._origins[name] = origin
        function = Tool(
            name=name,
            description="\n\n".join(filter(None, paragraphs)),
            parameters=FREE_TEXT if origin.is_custom else tool.parameters,
            strict=tool.strict or origin.is_custom,
            deferred=tool.defer_loading and self._can_search,
        )
        self.functions.append(function)
