"""A conversation's messages as Ollama hands them to a template."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from orchestrator.conversation import Message
from orchestrator.formats.families import THINK
from orchestrator.notice import Notice, NoticeCode
from orchestrator.prompt.go.interpreter import to_json

Messages = Sequence[Message]

MOST_LOSSES_NAMED = 3
CHARACTERS_QUOTED = 40
_OTHER_NAMES = {"developer": "system", "function": "tool"}
_SLOTS = {"system": "System", "user": "Prompt", "assistant": "Response"}


def with_known_names(messages: Messages) -> Iterator[Message]:
    """Ollama's roles, and for each result the name of the call that it answers."""
    names: dict[str, str] = {}
    for message in messages:
        names.update((call.id, call.name) for call in message.tool_calls if call.id)
        role = _OTHER_NAMES.get(message.role, message.role)
        yield replace(message, role=role, name=message.name or names.get(message.tool_call_id, ""))


def without_old_thoughts(messages: Messages) -> Iterator[Message]:
    question = max((index for index, one in enumerate(messages) if one.role == "user"), default=0)
    for index, message in enumerate(messages):
        is_old = index < question and message.role == "assistant"
        if is_old and message.content.lstrip().startswith(THINK.opener):
            _, closed, answer = message.content.partition(THINK.closer)
            message = replace(message, content=answer.lstrip()) if closed else message
        yield message


def merge_neighbours(messages: Messages) -> Iterator[Message]:
    """Unlike Ollama, it keeps the calls and the reasoning of them all."""
    for role, run in groupby(messages, lambda message: message.role):
        if len(neighbours := list(run)) == 1 or role == "tool":
            yield from neighbours
            continue
        yield Message(
            role,
            "\n\n".join(one.content for one in neighbours if one.content or not one.tool_calls),
            reasoning="\n\n".join(filter(None, (one.reasoning for one in neighbours))),
            tool_calls=tuple(call for one in neighbours for call in one.tool_calls),
        )


def legacy_turns(messages: Messages) -> Iterator[dict[str, str]]:
    """For a template that knows .System, .Prompt and .Response, and is run once for each turn."""
    order = list(_SLOTS.values())
    turn = dict.fromkeys(order, "")
    for message in messages:
        if slot := _SLOTS.get(message.role):
            if any(turn[later] for later in order[order.index(slot) :]):
                yield turn
                turn = dict.fromkeys(order, "")
            turn[slot] = message.content
    yield turn


def lost_text(messages: Messages, prompt: str) -> tuple[Notice, ...]:
    lost: list[str] = []
    position = 0
    for message in messages:
        text = message.content.strip()
        if (found := prompt.find(text, position)) >= 0:
            position = position if message.role == "system" else found
        elif text not in prompt and to_json(text)[1:-1] not in prompt:
            lost.append(f"the {message.role} text {text[:CHARACTERS_QUOTED]!r}")
            if len(lost) == MOST_LOSSES_NAMED:
                break
    warning = f"The template left {' and '.join(lost)} out of the prompt. Use another template."
    return (Notice(NoticeCode.MESSAGE_LOST, warning, key="template.ollama"),) if lost else ()
