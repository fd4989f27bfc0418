"""Follows each text, call and tool through a template, to see that it reaches the prompt.

Searching the prompt for a text would miss a trimmed or escaped one, and could not tell equal
texts apart. So a copy of the conversation is rendered with a numbered tag in each. Tags are
digits, which escaping and changes of case leave alone.
"""

import re
import secrets
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from orchestrator.conversation import Conversation, Message, Tool, ToolCall
from orchestrator.errors import TemplateRefused
from orchestrator.prompt.continuation import END_OF_FINAL

_NONCE = str(10**17 + secrets.randbelow(9 * 10**17))
_TAG = re.compile(_NONCE + r"(\d{8})")
_FIRST_KEY = re.compile(r'\s*\{\s*"(?:[^"\\]|\\.)*+')
_WORD = re.compile(r"\w+")
_MAX_QUOTED = 40


@dataclass(frozen=True)
class _Tagged:
    subject: str
    may_repeat: bool


class ContentTrace:
    def __init__(self, conversation: Conversation) -> None:
        self._tagged: list[_Tagged] = []
        self._original = conversation
        self.conversation = replace(
            conversation,
            tools=tuple(map(self._tag_tool, conversation.tools)),
            messages=tuple(map(self._tag_message, conversation.messages)),
        )

    def check(self, traced: str) -> None:
        counts = Counter(map(int, _TAG.findall(traced)))
        for number, tagged in enumerate(self._tagged):
            if not counts[number]:
                raise TemplateRefused(f"it would leave {tagged.subject} out of the prompt.")
            if counts[number] > 1 and not tagged.may_repeat:
                raise TemplateRefused(f"it would write {tagged.subject} {counts[number]} times.")

    def choose(self, untraced: str, traced: str) -> str:
        """The untraced prompt, unless the template lost or repeated words there and only there."""
        checked = _TAG.sub("", traced)
        if checked == untraced:
            return untraced
        expected, found = Counter(_WORD.findall(checked)), Counter(_WORD.findall(untraced))
        words = (word for each in self._original.messages for word in _WORD.findall(each.content))
        return untraced if all(found[word] == expected[word] for word in words) else checked

    def _tag(self, subject: str, *, may_repeat: bool = False) -> str:
        self._tagged.append(_Tagged(subject, may_repeat))
        return f"{_NONCE}{len(self._tagged) - 1:08}"

    def _tag_tool(self, tool: Tool) -> Tool:
        tag = self._tag(f"the tool {tool.name!r}", may_repeat=True)
        parameters = dict(tool.parameters)
        if isinstance(properties := parameters.get("properties"), Mapping):
            names = {
                name: name + self._tag(f"the parameter {name!r} of {tool.name!r}", may_repeat=True)
                for name in properties
            }
            parameters["properties"] = {names[name]: properties[name] for name in properties}
            if isinstance(required := parameters.get("required"), list):
                parameters["required"] = [names.get(str(name), name) for name in required]
        return replace(tool, name=tool.name + tag, parameters=parameters)

    def _tag_call(self, call: ToolCall) -> ToolCall:
        subject, arguments = f"the call of {call.name!r}", call.arguments
        if key := _FIRST_KEY.match(arguments):
            arguments = key[0] + self._tag(subject, may_repeat=True) + arguments[key.end() :]
        return ToolCall(call.id, call.name + self._tag(subject, may_repeat=True), arguments)

    def _tag_message(self, message: Message) -> Message:
        content, mark, _ = message.content.partition(END_OF_FINAL)
        if text := content.strip():
            subject = f"the {message.role} text {text[:_MAX_QUOTED]!r}"
            before, _, after = content.partition(text)
            # An assistant's text may open with reasoning, which templates drop by design.
            head = "" if message.role == "assistant" else self._tag(subject)
            content = before + head + text + self._tag(subject) + after
        calls = tuple(map(self._tag_call, message.tool_calls))
        return replace(message, content=content + mark, tool_calls=calls)
