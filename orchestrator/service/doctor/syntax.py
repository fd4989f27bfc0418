"""Whether a template parses. These run in the sandbox, and return the fault in words."""

from orchestrator.errors import TemplateRefused
from orchestrator.prompt.go.interpreter import GoTemplateError, parse
from orchestrator.prompt.jinja.environment import BrokenTemplate, render_jinja


def go_fault(source: str) -> str | None:
    try:
        parse(source)
    except GoTemplateError as error:
        return str(error)
    return None


def jinja_fault(source: str) -> str | None:
    try:
        render_jinja(source, {"messages": [{"role": "user", "content": "Hello"}]})
    except BrokenTemplate as error:
        return str(error)
    except TemplateRefused:
        return None  # it may only want the variables that come with the model
    return None
