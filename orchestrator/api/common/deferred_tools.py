"""Shows a deferred tool where the conversation first refers to it.

Templates list the tools at the head of the prompt, so one more there would spoil the whole cache.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace

from orchestrator.conversation import Conversation, Message, Tool


def with_deferred_definitions(conversation: Conversation) -> Conversation:
    tools = conversation.tools
    if all(tool.deferred for tool in tools):
        # With an empty list, a template would not say how to call a tool.
        tools = tuple(replace(tool, deferred=False) for tool in tools)
    unseen = {tool.name: tool for tool in tools if tool.deferred}
    messages = tuple(_define(conversation.messages, unseen))
    return replace(conversation, messages=messages, tools=tools)


def _define(messages: Iterable[Message], unseen: dict[str, Tool]) -> Iterator[Message]:
    called: dict[str, str] = {}
    for message in messages:
        called.update((call.id, call.name) for call in message.tool_calls)
        # A compaction may have dropped the reference, and then a call's result is the first.
        names = (*message.tool_references, called.get(message.tool_call_id, ""))
        lines = [f"The tool {name} can be called." for name in message.tool_references]
        lines += [_definition(unseen.pop(name)) for name in names if name in unseen]
        if lines:
            message = replace(message, content="\n".join(filter(None, [message.content, *lines])))
        yield message


def _definition(tool: Tool) -> str:
    fields = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return json.dumps(fields, ensure_ascii=False)
