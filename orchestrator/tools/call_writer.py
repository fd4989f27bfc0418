"""Writes calls as a model would, for a template that cannot show them."""

from collections.abc import Iterable
from dataclasses import replace

from orchestrator.conversation import Message, ToolCall
from orchestrator.formats.syntax import CallSyntax, NamedCall, PythonArguments
from orchestrator.prompt.jinja.message_format import parse_arguments, to_json

_PYTHON_WORDS = {None: "None", True: "True", False: "False"}


def write_calls(calls: Iterable[ToolCall], syntax: CallSyntax, markers: Iterable[str] = ()) -> str:
    """In a syntax of plain JSON objects or of Python calls, with `markers` escaped in arguments."""
    start, opener, closer, separator, end = (
        layout.replace("\n", "")
        for layout in (syntax.start, syntax.opener, syntax.closer, syntax.separator, syntax.end)
    )
    body_of = _json_call
    if isinstance(syntax.body, NamedCall) and isinstance(syntax.body.arguments, PythonArguments):
        body_of, separator = _python_call, separator + " "
    tags = [marker for marker in markers if marker.startswith("<")]
    bodies = (opener + _escaped(body_of(call), tags) + closer for call in calls)
    return ("" if syntax.bare else start) + separator.join(bodies) + end


def _escaped(text: str, tags: list[str]) -> str:
    """Only a string can hold a tag, and both languages read this escape there."""
    for tag in tags:
        text = text.replace(tag, "\\u003c" + tag[1:])
    return text


def _json_call(call: ToolCall) -> str:
    return f'{{"name": {to_json(call.name)}, "arguments": {call.arguments.strip() or "{}"}}}'


def _python_call(call: ToolCall) -> str:
    """Up to its closing parenthesis. Arguments that are no JSON object stay as they are."""
    if (arguments := parse_arguments(call.arguments)) is None:
        return f"{call.name}({call.arguments}"
    keywords = (f"{key}={_python(value)}" for key, value in arguments.items())
    return f"{call.name}({', '.join(keywords)}"


def _python(value: object) -> str:
    """Unlike `repr`, with the double quotes of LFM2's own examples."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{to_json(key)}: {_python(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_python, value))}]"
    return _PYTHON_WORDS[value] if value is None or isinstance(value, bool) else to_json(value)


def with_calls_as_text(
    message: Message, syntax: CallSyntax, markers: frozenset[str] = frozenset()
) -> Message:
    if not message.tool_calls:
        return message
    texts = filter(None, [message.content, write_calls(message.tool_calls, syntax, markers)])
    return replace(message, content="\n".join(texts), tool_calls=())
