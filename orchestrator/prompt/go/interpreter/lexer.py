"""Cuts a template into tokens, applying trim markers and dropping comments."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.prompt.go.interpreter.errors import GoTemplateError

_SPACE = " \t\r\n"
_OPEN = re.compile(r"\{\{(?P<trim>-[ \t\r\n])?")
_COMMENT = re.compile(r"/\*(?>.*?\*/)(?P<trim>[ \t\r\n]-)?\}\}", re.DOTALL)
_TOKEN = re.compile(
    r"""
      (?P<close>    (?P<trim>[ \t\r\n]-)? \}\} )
    | (?P<space>    [ \t\r\n] )
    | (?P<string>   "(?:[^"\\\n]|\\.)*" | `[^`]*` )
    | (?P<char>     '(?:[^'\\\n]|\\.)*' )
    | (?P<number>   [+-]? \.? [0-9] (?:[eEpP][+-]|[\w.])* )
    | (?P<field>    \.\w+ )
    | (?P<variable> \$\w* )
    | (?P<word>     \w+ )
    | (?P<symbol>   := | [=|(),.] )
    """,
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str  # "text", "open", "eof", a symbol itself, or a group of _TOKEN
    text: str
    line: int
    after_space: bool = False


def tokenize(source: str) -> Iterator[Token]:
    position, line, trim_start = 0, 1, False
    while True:
        opening = _OPEN.search(source, position)
        text = source[position : opening.start() if opening else None]
        if trim_start:
            text = text.lstrip(_SPACE)
        if opening and opening["trim"]:
            text = text.rstrip(_SPACE)
        if text:
            yield Token("text", text, line)
        if not opening:
            yield Token("eof", "", line + source.count("\n", position))
            return
        line += source.count("\n", position, opening.end())
        if source.startswith("/*", opening.end()):
            closing = _COMMENT.match(source, opening.end())
            if not closing:
                raise GoTemplateError("a comment must end with */}}", line)
        else:
            tokens, closing = _action(source, opening.end(), line)
            yield from tokens
        line += source.count("\n", opening.end(), closing.end())
        position, trim_start = closing.end(), bool(closing["trim"])


def _action(source: str, position: int, line: int) -> tuple[list[Token], re.Match[str]]:
    tokens = [Token("open", "{{", line)]
    after_space = False
    while match := _TOKEN.match(source, position):
        kind = match[0] if match["symbol"] else str(match.lastgroup)
        if kind != "space":
            tokens.append(Token(kind, match[0], line, after_space))
        if kind == "close":
            return tokens, match
        after_space = kind == "space"
        line += match[0].count("\n")
        position = match.end()
    if position == len(source):
        raise GoTemplateError("this {{ is never closed", tokens[0].line)
    if source[position] in "\"'`":
        raise GoTemplateError(f"this {source[position]} is never closed", line)
    raise GoTemplateError(f"unexpected {source[position]!r} in an action", line)
