"""Finds the message or tool that a place in a rendered prompt belongs to."""

from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.conversation import Conversation
from orchestrator.events import PromptPlace

# What a template writes before a tool's name, such as {"type": "function", "function": {"name":
TOOL_OPENING_CHARS = 48


class _Span(NamedTuple):
    start: int
    end: int
    message: int
    num_stripped: int | None  # from the start of its content; None is for reasoning or a call


def locate(conversation: Conversation, text: str, offset: int) -> PromptPlace:
    """Templates keep the order of messages, and their content but for white space at its ends."""
    spans = list(_message_spans(conversation, text, offset))
    before = spans[-1] if spans else _Span(0, 0, -1, 0)
    if spans and before.num_stripped is not None and offset <= before.end:
        return _in_message(
            conversation, before.message, before.num_stripped + offset - before.start
        )
    if before.num_stripped is None:
        return _in_message(conversation, before.message)
    if tool := _tool_at(conversation, text, before.end, offset):
        return PromptPlace(tool=tool)
    # It is in what the template writes to open the next message.
    return _in_message(conversation, min(before.message + 1, len(conversation.messages) - 1))


def end_of_messages(conversation: Conversation, text: str) -> int:
    """What follows only opens the reply, and the next turn need not repeat it."""
    content = conversation.messages[-1].content.strip() if conversation.messages else ""
    start = text.rfind(content)
    return len(text) if start < 0 else start + len(content)


def _in_message(conversation: Conversation, index: int, position: int | None = None) -> PromptPlace:
    if index < 0:
        return PromptPlace()
    return PromptPlace(index, conversation.messages[index].role, position)


def _message_spans(conversation: Conversation, text: str, offset: int) -> Iterator[_Span]:
    """Those that start no later than `offset`."""
    cursor = 0
    for index, message in enumerate(conversation.messages):
        num_stripped = len(message.content) - len(message.content.lstrip())
        parts: list[tuple[str, int | None]] = [
            (message.reasoning.strip(), None),
            (message.content.strip(), num_stripped),
            *((call.name, None) for call in message.tool_calls),
        ]
        for part, stripped in parts:
            if not part or (start := text.find(part, cursor)) < 0:
                continue
            if start > offset:
                return
            cursor = start + len(part)
            # A short text may also occur earlier by chance, so one at the very place wins.
            at_place = text.find(part, max(start, offset - len(part)), offset + len(part))
            start = max(start, at_place)
            yield _Span(start, start + len(part), index, stripped)


def _tool_at(conversation: Conversation, text: str, cursor: int, offset: int) -> str | None:
    found = None
    for tool in conversation.tools:
        spellings = (f'"{tool.name}"', tool.name)
        start = next((at for one in spellings if (at := text.find(one, cursor)) >= 0), len(text))
        if start > offset + TOOL_OPENING_CHARS or start == len(text):
            break
        found, cursor = tool.name, start + 1
    return found
