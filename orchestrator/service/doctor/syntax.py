"""Parses a template. These functions run in the sandbox."""

from typing import NamedTuple

from orchestrator.errors import TemplateRefused
from orchestrator.prompt.go.interpreter import GoTemplateError, parse
from orchestrator.prompt.go.interpreter.functions import SPRIG
from orchestrator.prompt.go.ollama.functions import OLLAMA_FUNCTIONS
from orchestrator.prompt.jinja.environment import BrokenTemplate, render_jinja


class SyntaxFault(NamedTuple):
    message: str
    line: int | None = None  # in the template's own text


def check_go(source: str, *, is_ollamas: bool = False) -> SyntaxFault | None:
    try:
        parse(source, OLLAMA_FUNCTIONS if is_ollamas else SPRIG)
    except GoTemplateError as error:
        return SyntaxFault(str(error), error.line)
    return None


def check_jinja(source: str) -> SyntaxFault | None:
    try:
        render_jinja(source, {"messages": [{"role": "user", "content": "Hello"}]})
    except BrokenTemplate as error:
        return SyntaxFault(str(error), error.line)
    except TemplateRefused:
        return None  # it may only want the variables that come with the model
    return None
