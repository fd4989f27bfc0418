"""Jinja chat templates, in the dialect that `transformers` gives their authors."""

import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import SandboxedEnvironment

from orchestrator.errors import TemplateRefused

MAX_PROMPT_LENGTH = 64 * 1024**2


class BrokenTemplate(Exception):
    """No conversation could make it render."""

    def __init__(self, *args: object, line: int | None = None) -> None:
        super().__init__(*args)
        self.line = line


class _GenerationTag(Extension):
    """`{% generation %}` marks text for training, and renders as its body."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


class _Environment(SandboxedEnvironment):
    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        # Jinja's default renders as nothing, which would spoil the prompt in silence.
        raise SecurityError(f"it may not read {attribute!r} of a {type(obj).__name__}")


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own escapes for HTML and sorts keys, which no model was trained on."""
    if isinstance(value, Iterator):  # what `map` and `select` give
        value = list(value)
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _copied(value: Any) -> Any:
    """A template may change its lists, as Kimi K2's does, but never the caller's."""
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    return list(map(_copied, value)) if isinstance(value, list) else value


def _raise_exception(message: object) -> NoReturn:
    raise TemplateRefused(str(message))


def _strftime_now(layout: str) -> str:
    return datetime.now().strftime(layout)


_environment = _Environment(
    trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
)
_environment.filters["tojson"] = _tojson
_environment.globals.update(raise_exception=_raise_exception, strftime_now=_strftime_now)
GLOBAL_NAMES = frozenset(_environment.globals)


@lru_cache(maxsize=64)
def _compile(source: str) -> jinja2.Template:
    try:
        return _environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise BrokenTemplate(f"line {error.lineno}: {error.message}", line=error.lineno) from None
    except (SyntaxError, RecursionError) as error:
        raise BrokenTemplate(f"it cannot be compiled: {error}") from None


def render_jinja(source: str, variables: Mapping[str, Any]) -> str:
    """Raises TemplateRefused where another conversation might do, else BrokenTemplate."""
    template = _compile(source)
    try:
        text = template.render(_copied(dict(variables)))
    except (TemplateRefused, MemoryError):
        raise
    except (SecurityError, RecursionError, OverflowError) as error:
        raise BrokenTemplate(f"the sandbox stopped it: {error}") from None
    except Exception as error:  # a template can raise whatever its expressions can
        raise TemplateRefused(f"{type(error).__name__}: {error}") from None
    if len(text) > MAX_PROMPT_LENGTH:
        raise MemoryError  # at once, rather than after every probe and rewrite has grown as large
    return text
