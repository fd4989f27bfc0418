"""From when the other dialects described their tools in the terms of OpenAI's chat body."""

from collections.abc import Iterable, Sequence
from typing import Literal

from fastapi import APIRouter

from orchestrator.api.common.tools import Mode, ToolChoice, ToolSelection
from orchestrator.api.localai.tokens import token_routes
from orchestrator.api.openai.chat_request import (
    AllowedTools,
    AllowedToolsChoice,
    Function,
    FunctionTool,
    to_tool_choice,
)
from orchestrator.api.openai.edits import edit_routes
from orchestrator.conversation import Tool
from orchestrator.service.service import Service

Choice = Mode | FunctionTool | AllowedToolsChoice


class Offer(ToolSelection):
    def __init__(
        self, functions: Sequence[Function | Tool], choice: Choice | ToolChoice, parallel: bool
    ) -> None:
        tools = [one if isinstance(one, Tool) else one.to_tool() for one in functions]
        choice = choice if isinstance(choice, ToolChoice) else to_tool_choice(choice)
        super().__init__(tools, choice, parallel)
        self.functions = functions


def named_choice(name: str) -> FunctionTool:
    return FunctionTool(function=Function.model_construct(name=name))


def allowed_choice(mode: Literal["auto", "required"], names: Iterable[str]) -> AllowedToolsChoice:
    allowed = AllowedTools(mode=mode, tools=[named_choice(name) for name in names])
    return AllowedToolsChoice(type="allowed_tools", allowed_tools=allowed)


def text_routes(service: Service) -> APIRouter:
    router = token_routes(service)
    router.routes += edit_routes(service).routes
    return router
