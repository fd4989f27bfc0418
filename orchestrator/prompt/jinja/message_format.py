"""A conversation as a template's variables, in the form that the template reads.

Nothing here changes what the model is told, so none of it is worth a notice.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from enum import Enum, auto
from typing import Any

from orchestrator.conversation import Conversation, Message, Tool, ToolCall

MAX_ARGUMENT_DEPTH = 64  # deeper ones would overflow the stack of whatever walks them
THINKING_PART = "content"  # as a reasoning key: a part of the content, of type "thinking"


class CallIdStyle(Enum):
    AS_GIVEN = auto()
    NINE_CHARACTERS = auto()
    NAME_AND_NUMBER = auto()  # "functions.get_time:0", where the id is all that names the tool
    NAME_AND_PLACE = auto()  # the same, but counted from 0 in each message


class ToolListStyle(Enum):
    OR_NONE = auto()
    OR_EMPTY = auto()
    OR_UNDEFINED = auto()
    FUNCTIONS_TEXT = auto()  # JSON text in `functions`, with the date in `datetime`


@dataclass(frozen=True)
class MessageFormat:
    tool_list: ToolListStyle = ToolListStyle.OR_NONE
    roles_with_parts: frozenset[str] = frozenset()
    null_beside_calls: bool = False
    arguments_as_text: bool = False
    call_ids: CallIdStyle = CallIdStyle.AS_GIVEN
    names_results: bool = True
    reasoning_key: str = "reasoning_content"


def to_template_variables(
    conversation: Conversation, message_format: MessageFormat
) -> dict[str, Any]:
    messages = [
        _message(each, message_format) for each in _relabel(conversation.messages, message_format)
    ]
    return {"messages": messages, **_tool_list(conversation.tools, message_format.tool_list)}


def parse_arguments(text: str) -> dict[str, Any] | None:
    """None unless the text is a JSON object, nested no deeper than the limit."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) and _is_shallow(value) else None


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _is_shallow(value: object) -> bool:
    level = [value]
    for _ in range(MAX_ARGUMENT_DEPTH):
        containers = (each for each in level if isinstance(each, dict | list))
        level = [item for c in containers for item in (c.values() if isinstance(c, dict) else c)]
    return not level


def _relabel(messages: Iterable[Message], message_format: MessageFormat) -> Iterator[Message]:
    """Gives calls ids of the template's kind, and each result its call's id and name."""
    calls: dict[str, ToolCall] = {}
    num_calls = 0
    for message in messages:
        if message.tool_calls:
            first = 0 if message_format.call_ids is CallIdStyle.NAME_AND_PLACE else num_calls
            relabelled = [
                replace(call, id=_call_id(call, number, message_format.call_ids))
                for number, call in enumerate(message.tool_calls, first)
            ]
            num_calls += len(relabelled)
            calls.update(zip((call.id for call in message.tool_calls), relabelled, strict=True))
            yield replace(message, tool_calls=tuple(relabelled))
        elif message.role == "tool" and (call := calls.get(message.tool_call_id)):
            name = message.name or (call.name if message_format.names_results else "")
            yield replace(message, tool_call_id=call.id, name=name)
        else:
            yield message


def _call_id(call: ToolCall, number: int, kind: CallIdStyle) -> str:
    if kind is CallIdStyle.NINE_CHARACTERS and not re.fullmatch("[A-Za-z0-9]{9}", call.id):
        return hashlib.sha256(ascii(call.id).encode()).hexdigest()[:9]
    has_name = call.id.rpartition(":")[0] == f"functions.{call.name}"
    if kind is CallIdStyle.NAME_AND_PLACE or (kind is CallIdStyle.NAME_AND_NUMBER and not has_name):
        return f"functions.{call.name}:{number}"
    return call.id


def _message(message: Message, message_format: MessageFormat) -> dict[str, Any]:
    optional = {
        "name": message.name,
        "tool_calls": [_call(call, message_format) for call in message.tool_calls],
        "tool_call_id": message.tool_call_id,
        message_format.reasoning_key: message.reasoning,
    }
    present = {key: value for key, value in optional.items() if value}
    return {"role": message.role, **present, "content": _content(message, message_format)}


def _content(message: Message, message_format: MessageFormat) -> str | list[dict[str, str]] | None:
    if message.tool_calls and not message.content and message_format.null_beside_calls:
        return None
    text = {"type": "text", "text": message.content}
    if message.reasoning and message_format.reasoning_key == THINKING_PART:
        return [{"type": "thinking", "thinking": message.reasoning}, text]
    return [text] if message.role in message_format.roles_with_parts else message.content


def _call(call: ToolCall, message_format: MessageFormat) -> dict[str, Any]:
    arguments = (
        call.arguments if message_format.arguments_as_text else parse_arguments(call.arguments)
    )
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _tool_list(tools: Iterable[Tool], kind: ToolListStyle) -> Mapping[str, Any]:
    functions = [
        {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters or {"type": "object", "properties": {}},
        }
        for tool in tools
    ]
    if kind is ToolListStyle.FUNCTIONS_TEXT:
        return {"functions": to_json(functions), "datetime": datetime.now().strftime("%b %d %Y")}
    if functions or kind is ToolListStyle.OR_EMPTY:
        return {"tools": [{"type": "function", "function": each} for each in functions]}
    return {"tools": None} if kind is ToolListStyle.OR_NONE else {}
