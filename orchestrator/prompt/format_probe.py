"""Recognises a model's format by having its template write a call, and reading that back."""

import json
from dataclasses import replace

from orchestrator.conversation import Conversation, Message, Tool, ToolCall
from orchestrator.errors import PodiumError
from orchestrator.formats.call_reader import CallArguments, CallOpened, CallReader
from orchestrator.formats.families import (
    CALL_SYNTAXES,
    CONFIGURED,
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
from orchestrator.prompt.chat import ChatTemplate, JinjaTemplate, render_conversation
from orchestrator.prompt.go.localai import GoRendering, GoTemplates, render_chat
from orchestrator.prompt.jinja.environment import BrokenTemplate
from orchestrator.prompt.jinja.message_format import parse_arguments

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


def detect_format(template: ChatTemplate, markers: frozenset[str] = frozenset()) -> ChatFormat:
    """`markers` are the vocabulary's, which tell of reasoning where the template does not."""
    if not isinstance(template, JinjaTemplate):
        calls = CONFIGURED if _TOOL.name in try_tools(template).text else GENERIC
        return ChatFormat(_reasoning_of_vocabulary(markers), calls)
    reasoning = _reasoning_of_template(template.source) or _reasoning_of_vocabulary(markers)
    format = ChatFormat(reasoning, GENERIC, _turn_header(template, reasoning))
    prompt = _render(template, (_QUESTION,), (_TOOL,), prompting=True)
    if _TOOL.name not in prompt:
        return format
    answer = _answer(format, _render(template, (_QUESTION, _CALL), (_TOOL,), prompting=False))
    for syntax in CALL_SYNTAXES:
        if _reads_back(syntax, answer):
            return replace(format, calls=syntax)
    for sign, syntax in UNWRITTEN_SYNTAXES:
        if sign in prompt and syntax.trigger not in answer:
            return replace(format, calls=syntax, template_writes_calls=False)
    return format


def try_tools(template: GoTemplates) -> GoRendering:
    return render_chat(template, (_QUESTION,), (_TOOL,))


def _reasoning_of_template(source: str) -> ThinkTags | Harmony | None:
    if CHANNEL in source and MESSAGE in source:
        return Harmony()
    return next((tags for sign, tags in THINK_TAGS if sign in source), None)


def _reasoning_of_vocabulary(markers: frozenset[str]) -> ThinkTags | Harmony:
    if markers >= {CHANNEL, MESSAGE}:
        return Harmony()
    if THINK.closer not in markers:
        for _, tags in THINK_TAGS:
            if markers >= {tags.closer, *tags.wrapper} - {""}:
                return replace(tags, expected=False)
    return PLAIN.reasoning


def _turn_header(template: JinjaTemplate, reasoning: ThinkTags | Harmony) -> str:
    without, header = (
        _render(template, (_QUESTION,), (), prompting=prompting).partition(_QUESTION.content)[2]
        for prompting in (False, True)
    )
    header = header.removeprefix(without) or header
    if isinstance(reasoning, ThinkTags):
        header = header.partition(reasoning.opener)[0].partition(reasoning.closer)[0]
    return header.strip()


def _render(
    template: JinjaTemplate,
    messages: tuple[Message, ...],
    tools: tuple[Tool, ...],
    *,
    prompting: bool,
) -> str:
    try:
        conversation = Conversation(messages, tools)
        return render_conversation(template, conversation, add_generation_prompt=prompting)
    except (PodiumError, BrokenTemplate):
        return ""  # a request that uses the template is told what is wrong with it


def _answer(format: ChatFormat, rendered: str) -> str:
    turn = rendered.rpartition(_QUESTION.content)[2]
    if format.turn_header:
        turn = turn.split(format.turn_header, 1)[-1]
    parts: list[str] = []
    strands = ReasoningSinks(thought=len, answer=parts.append)
    next(format.reasoning.read(Scanner.over(turn), format.opening(""), strands), None)
    return "".join(parts)


def _reads_back(syntax: CallSyntax, answer: str) -> bool:
    reader = CallReader(syntax, [_TOOL], Scanner.over(answer))
    next(reader.read(), None)
    calls = [part for part in reader.parts if isinstance(part, CallOpened)]
    arguments = "".join(part.text for part in reader.parts if isinstance(part, CallArguments))
    return len(calls) == 1 and parse_arguments(arguments) == _ARGUMENTS
