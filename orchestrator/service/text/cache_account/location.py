"""Finds the message or tool that a place in a rendered prompt belongs to."""

from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.conversation import Conversation
from orchestrator.events import PromptPlace

# What a template writes before a tool's name, such as {"type": "function", "function": {"name":
TOOL_OPENING_CHARS = 48
# Templates drop old reasoning, and a shorter one could then be found somewhere else.
LEAST_REASONING_CHARS = 32
MOST_TRIES = 16


class _Span(NamedTuple):
    start: int
    end: int
    message: int
    num_stripped: int | None  # from the start of its content; None is for reasoning or a call


def locate(conversation: Conversation, text: str, offset: int) -> PromptPlace:
    """Templates keep the order of messages, and their content but for white space at its ends."""
    before, next_start = _Span(0, 0, -1, 0), len(text)
    for span in _spans_from_the_end(conversation, text):
        if span.start <= offset:
            before = span
            break
        next_start = span.start
    if before.message >= 0 and before.num_stripped is not None and offset <= before.end:
        position = before.num_stripped + offset - before.start
        return _in_message(conversation, before.message, position)
    if before.num_stripped is None:
        return _in_message(conversation, before.message)
    if tool := _tool_at(conversation, text[before.end : next_start], offset - before.end):
        return PromptPlace(tool=tool)
    # It is in what the template writes to open the next message.
    return _in_message(conversation, min(before.message + 1, len(conversation.messages) - 1))


def end_of_messages(conversation: Conversation, text: str) -> int:
    """What follows only opens the reply, and the next turn need not repeat it."""
    content = conversation.messages[-1].content.strip() if conversation.messages else ""
    start = _find_last(text, content, len(text)) if content else -1
    return len(text) if start < 0 else start + len(content)


def _in_message(conversation: Conversation, index: int, position: int | None = None) -> PromptPlace:
    if index < 0:
        return PromptPlace()
    return PromptPlace(index, conversation.messages[index].role, position)


def _spans_from_the_end(conversation: Conversation, text: str) -> Iterator[_Span]:
    """From the start, a short message would be found among the tools."""
    limit = len(text)
    for index, message in reversed(list(enumerate(conversation.messages))):
        reasoning = message.reasoning.strip()
        parts: list[tuple[str, int | None]] = [
            (reasoning if len(reasoning) >= LEAST_REASONING_CHARS else "", None),
            (message.content.strip(), len(message.content) - len(message.content.lstrip())),
            *((call.name, None) for call in message.tool_calls),
        ]
        for part, num_stripped in reversed(parts):
            if part and (start := _find_last(text, part, limit)) >= 0:
                yield _Span(start, start + len(part), index, num_stripped)
                limit = start


def _find_last(text: str, part: str, limit: int) -> int:
    """Not inside a word if that can be helped, as "a" would be found in "assistant"."""
    last = start = text.rfind(part, 0, limit)
    for _ in range(MOST_TRIES):
        end = start + len(part)
        if start < 0:
            break
        if not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()):
            return start
        start = text.rfind(part, 0, end - 1)
    return last


def _tool_at(conversation: Conversation, text: str, offset: int) -> str | None:
    """`text` is what the template writes between two messages."""
    found, cursor = None, 0
    for tool in conversation.tools:
        spellings = (f'"{tool.name}"', tool.name)
        start = next((at for one in spellings if (at := text.find(one, cursor)) >= 0), len(text))
        if start > offset + TOOL_OPENING_CHARS or start == len(text):
            break
        found, cursor = tool.name, start + 1
    return found
