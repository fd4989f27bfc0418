"""A conversation, in no dialect's and no template's terms."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

MediaKind = Literal["image", "audio"]


def _new_placeholder() -> str:
    """Digits, which a template's escaping leaves alone. No client can know them, to type them."""
    return str(10**23 + secrets.randbelow(9 * 10**23))


@dataclass(frozen=True)
class Media:
    """A picture or a sound. Its placeholder stands for it in the content of its message."""

    kind: MediaKind
    source: str = field(repr=False)  # a URL or base64, as the client sent it, and not yet checked
    param: str  # where the request has it
    low_detail: bool = False
    placeholder: str = field(default_factory=_new_placeholder, compare=False)


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    strict: bool = False
    deferred: bool = False  # callable, but defined in a message instead of the list of tools


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON text, as the client sent it


@dataclass(frozen=True)
class Message:
    role: str
    content: str = ""
    name: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    tool_references: tuple[str, ...] = ()  # the names of the tools that it makes known
    media: tuple[Media, ...] = ()


@dataclass(frozen=True)
class Conversation:
    messages: tuple[Message, ...]
    tools: tuple[Tool, ...] = ()  # those that the model may call in this turn
    continue_final: bool = False  # the last message is the assistant's, and the model goes on
    reasoning_effort: str = ""  # such as "none" or "high"
    template_variables: Mapping[str, Any] = field(default_factory=dict)
    under_grammar: bool = False  # Go templates can ask whether the reply must be a call
    # A template gets these in place of the messages' media, which are too large for its sandbox.
    placeholders: Mapping[str, MediaKind] = field(default_factory=dict)

    @property
    def media(self) -> tuple[Media, ...]:
        return tuple(media for message in self.messages for media in message.media)

    def without_deferred_tools(self) -> "Conversation":
        return replace(self, tools=tuple(tool for tool in self.tools if not tool.deferred))


@dataclass(frozen=True)
class OutputConstraints:
    """What the answer to a conversation must be like."""

    must_call: bool = False  # a named tool is this, with that tool as the only one
    parallel_calls: bool = True
    json_schema: Mapping[str, Any] | None = None
    gbnf: str = ""

    @property
    def has_document(self) -> bool:
        return self.json_schema is not None or bool(self.gbnf)
