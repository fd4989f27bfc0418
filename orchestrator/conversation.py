"""A conversation, in no dialect's and no template's terms."""

import re
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

MediaKind = Literal["image", "audio"]

# Digits, which a template's escaping leaves alone. Those after the start are random, so no client
# can type one. Matches may overlap, as a client can type the start right before a real one.
_START = "9081726354081726354"
_PLACEHOLDER = re.compile(rf"(?=({_START}\d{{18}}))")


def _new_placeholder() -> str:
    return f"{_START}{secrets.randbelow(10**18):018}"


@dataclass(frozen=True)
class Media:
    """A picture or a sound. Its placeholder stands for it in the content of its message."""

    kind: MediaKind
    source: str = field(repr=False)  # a URL or base64, as the client sent it, and not yet checked
    param: str  # where the request has it
    low_detail: bool = False
    part_type: str = ""  # its dialect's name for such a part
    data: bytes = field(default=b"", repr=False)  # the file, once the service has loaded it
    placeholder: str = field(default_factory=_new_placeholder, compare=False)


def split_at_media(text: str, media: Iterable[Media]) -> list[str | Media]:
    by_placeholder = {one.placeholder: one for one in media}
    if not by_placeholder:
        return [text]
    # Not one regex of them all, which would be compiled anew for each request.
    parts: list[str | Media] = []
    start = 0
    for found in _PLACEHOLDER.finditer(text):
        if one := by_placeholder.get(found[1]):
            parts += [text[start : found.start()], one]
            start = found.end(1)
    return [*parts, text[start:]]


def join_parts(texts: Iterable[str]) -> str:
    """A line break keeps two parts apart, unless white space already does."""
    pieces: list[str] = []
    for text in filter(None, texts):
        if pieces and not (pieces[-1][-1].isspace() or text[0].isspace()):
            pieces.append("\n")
        pieces.append(text)
    return "".join(pieces)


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

    def parts(self) -> list[str | Media]:
        return split_at_media(self.content, self.media)


@dataclass(frozen=True)
class Conversation:
    messages: tuple[Message, ...]
    tools: tuple[Tool, ...] = ()  # those that the model may call in this turn
    continue_final: bool = False  # the last message is the assistant's, and the model goes on
    reasoning_effort: str = ""  # such as "none" or "high"
    template_variables: Mapping[str, Any] = field(default_factory=dict)
    under_grammar: bool = False  # Go templates can ask whether the reply must be a call
    # A template gets these in place of the messages' media: the same, but without their files.
    placeholders: tuple[Media, ...] = ()
    closes_final: bool = False  # the last message is the assistant's, and a new turn must follow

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
