"""Tools for a template that has no place for them: everything becomes ordinary messages."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from orchestrator.conversation import Conversation, Message, OutputConstraints, Tool, ToolCall
from orchestrator.formats.families import GENERIC
from orchestrator.formats.format import ChatFormat
from orchestrator.tools.call_writer import with_calls_as_text, write_calls
from orchestrator.tools.native import NativeCalling

# The wording in this file was chosen by trial: SmolLM2-360M is sensitive to all of it.
_AFTER_RESULTS = "Tell me the answer in plain words, or go on if more is needed."
# A small model ignores a syntax that is described, but follows one that it has used. It would also
# copy the values of an offered tool's call, so this tool is made up, and they come from the user.
_EXAMPLE = ToolCall("", "translate", '{"word": "cat", "language": "French"}')
_DEMONSTRATION = (
    Message("user", "Hi!"),
    Message("assistant", "Hi! I will call a tool whenever one fits."),
    Message("user", "If you had a tool translate, how would you translate cat into French?"),
    Message("assistant", write_calls([_EXAMPLE], GENERIC)),
)


class GenericCalling(NativeCalling):
    """The calls have Hermes's syntax, which the model was not trained on, so it is enforced."""

    calls_are_content = True

    def prepare(self, conversation: Conversation, constraints: OutputConstraints) -> Conversation:
        return with_generic_tools(conversation, constraints)

    def enforces_calls(self, constraints: OutputConstraints) -> bool:
        return True


def calling_for(
    format: ChatFormat, tools: Iterable[Tool], *, parallel: bool = True
) -> NativeCalling:
    """The family's own syntax if the template has one, or else the generic prompt."""
    offered = tuple(tools)
    kind = GenericCalling if offered and format.generic else NativeCalling
    return kind(format, offered, parallel)


def with_generic_tools(conversation: Conversation, constraints: OutputConstraints) -> Conversation:
    messages = [with_calls_as_text(m, GENERIC) for m in _results_as_text(conversation.messages)]
    if tools := conversation.tools:
        system = Message("system", _instructions(tools, constraints))
        if messages and messages[0].role in ("system", "developer"):
            given = messages.pop(0)
            system = replace(given, content=f"{given.content}\n\n{system.content}")
        messages = [system, *_DEMONSTRATION, *messages]
    return replace(conversation, messages=tuple(messages), tools=())


def _instructions(tools: tuple[Tool, ...], constraints: OutputConstraints) -> str:
    described = (
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in tools
    )
    rule = "When a tool fits the request, call it. Otherwise answer in words."
    if constraints.must_call:
        rule = "Reply with a tool call."
    return "\n".join(["You have these tools:", *map(_dump, described), rule])


def _results_as_text(messages: tuple[Message, ...]) -> Iterator[Message]:
    names: dict[str, str] = {}
    for are_results, run in groupby(messages, lambda m: m.role in ("tool", "function")):
        if are_results:
            results = [
                f"{names.get(result.tool_call_id) or result.name or 'The tool'} "
                f"returned: {result.content}"
                for result in run
            ]
            yield Message("user", "\n".join([*results, _AFTER_RESULTS]))
            continue
        for message in run:
            names.update((call.id, call.name) for call in message.tool_calls if call.id)
            yield message


def _dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
