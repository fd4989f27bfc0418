"""Detects a model's chat format by having its template write a call, and reading that back."""

import json
from collections.abc import Callable
from dataclasses import replace

from orchestrator.conversation import Conversation, Message, Tool, ToolCall
from orchestrator.formats.call_reader import CallArguments, CallOpened, CallReader
from orchestrator.formats.families import (
    CALL_SYNTAXES,
    GENERIC,
    THINK,
    THINK_TAGS,
    UNWRITTEN_SYNTAXES,
)
from orchestrator.formats.format import PLAIN, ChatFormat
from orchestrator.formats.harmony import CHANNEL, MESSAGE, Harmony
from orchestrator.formats.scanner import Scanner
from orchestrator.formats.syntax import CallSyntax
from orchestrator.formats.thinking import ReasoningSinks, ThinkTags
from orchestrator.prompt.jinja.message_format import parse_arguments

# Takes messages, tools and add_generation_prompt. It gives "" if the template refuses them.
Render = Callable[[tuple[Message, ...], tuple[Tool, ...], bool], str]

_QUESTION = Message("user", "PodiumProbeQuestion")
_ARGUMENTS = {"count": 2, "text": 'a "b"\nc'}
_TOOL = Tool(
    "podium_probe",
    "Probes.",
    {
        "type": "object",
        "properties": {
            "count": {"type": "integer", "description": "A count."},
            "text": {"type": "string", "description": "A text."},
        },
        "required": ["count", "text"],
    },
)
_CALL = Message(
    "assistant", tool_calls=(ToolCall("probe0001", _TOOL.name, json.dumps(_ARGUMENTS)),)
)
TOOL_PROBE = Conversation((_QUESTION,), (_TOOL,))
PROBE_CALL = _CALL.tool_calls[0]


def probe_format(
    render: Render, source: str, markers: frozenset[str], tags: ThinkTags | None = None
) -> ChatFormat:
    """`tags` are the template's own, and `markers` the vocabulary's, for one that has none."""
    known = _reasoning_of_template(source)
    if tags and isinstance(known, ThinkTags) and known.opener != tags.opener:
        known = None
    reasoning = known or tags or reasoning_of_vocabulary(markers)
    format = ChatFormat(reasoning, GENERIC, _turn_header(render, reasoning))
    prompt = render((_QUESTION,), (_TOOL,), True)
    if _TOOL.name not in prompt:
        return format
    answer = _answer(format, render((_QUESTION, _CALL), (_TOOL,), False))
    for syntax in CALL_SYNTAXES:
        if reads_back(syntax, answer):
            return replace(format, calls=syntax)
    for sign, syntax in UNWRITTEN_SYNTAXES:
        if sign in prompt and syntax.trigger not in answer:
            return replace(format, calls=syntax, template_writes_calls=False)
    return format


def marks_reasoning(source: str) -> bool:
    """Whether a template has a place for reasoning, by its text alone. Ollama's call it .Think."""
    return _reasoning_of_template(source) is not None or ".Think" in source


def _reasoning_of_template(source: str) -> ThinkTags | Harmony | None:
    if CHANNEL in source and MESSAGE in source:
        return Harmony()
    return next((tags for sign, tags in THINK_TAGS if sign in source), None)


def reasoning_of_vocabulary(markers: frozenset[str]) -> ThinkTags | Harmony:
    if markers >= {CHANNEL, MESSAGE}:
        return Harmony()
    if THINK.closer not in markers:
        for _, tags in THINK_TAGS:
            if markers >= {tags.closer, *tags.wrapper} - {""}:
                return replace(tags, expected=False)
    return PLAIN.reasoning


def _turn_header(render: Render, reasoning: ThinkTags | Harmony) -> str:
    without, header = (
        render((_QUESTION,), (), prompting).partition(_QUESTION.content)[2]
        for prompting in (False, True)
    )
    header = header.removeprefix(without) or header
    if isinstance(reasoning, ThinkTags):
        header = header.partition(reasoning.opener)[0].partition(reasoning.closer)[0]
    return header.strip()


def _answer(format: ChatFormat, rendered: str) -> str:
    turn = rendered.rpartition(_QUESTION.content)[2]
    if format.turn_header:
        turn = turn.split(format.turn_header, 1)[-1]
    parts: list[str] = []
    sinks = ReasoningSinks(thought=len, answer=parts.append)
    next(format.reasoning.read(Scanner.over(turn), format.opening(""), sinks), None)
    return "".join(parts)


def reads_back(syntax: CallSyntax, answer: str) -> bool:
    reader = CallReader(syntax, [_TOOL], Scanner.over(answer))
    next(reader.read(), None)
    calls = [part for part in reader.parts if isinstance(part, CallOpened)]
    arguments = "".join(part.text for part in reader.parts if isinstance(part, CallArguments))
    return len(calls) == 1 and parse_arguments(arguments) == _ARGUMENTS
