"""Finds text that looks like a call, though it was not read as one."""

import re
from collections.abc import Container

from orchestrator.notice import Notice, NoticeCode

_NAME = r"[\w.:/-]{1,128}"
_NAME_MEMBER = rf"""["'](?:name|tool_name|tool|function)["']\s*:\s*["']({_NAME})["']"""
_ARGUMENTS_KEY = r"""["'](?:arguments|parameters|args|input)["']\s*:"""
_SHAPES = (
    rf"{_NAME_MEMBER}\s*,\s*{_ARGUMENTS_KEY}",
    rf'<(?:function=|[^<>\s]{{0,9}}invoke name=")({_NAME})',
    rf"\b(?:call:|to=functions\.)({_NAME})\s*[{{<]",
    # These would be too common anywhere but at the start.
    rf'\A\s*\[?({_NAME})(?:\(\w+=|\(\)\]|\s*\{{")',
    rf'\A\s*\[\{{"({_NAME})": ?\{{',
)
_NAME_LAST = re.compile(rf"\}}\s*,\s*{_NAME_MEMBER}")


def untagged_call_notice(text: str, tools: Container[str]) -> Notice | None:
    if not (tool := _tool_called_in(text, tools)):
        return None
    return Notice(
        NoticeCode.MALFORMED_CALL,
        f"The reply looks like a call of {tool}, but lacks the tags of one, so it is left as "
        'text. If a call is needed, set tool_choice to "required".',
    )


def _tool_called_in(text: str, tools: Container[str]) -> str:
    """The offered tool that the text seems to call, or ""."""
    names = [name for shape in _SHAPES for name in re.findall(shape, text)]
    if arguments := re.search(_ARGUMENTS_KEY, text):
        names += _NAME_LAST.findall(text, arguments.end())
    return next((name for name in names if name in tools), "")
