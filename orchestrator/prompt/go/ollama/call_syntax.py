"""Infers a call syntax that no known family has, from the calls that a template writes."""

import json
import re
from dataclasses import replace
from itertools import takewhile

from orchestrator.conversation import Message, ToolCall
from orchestrator.formats.families import CALL_SYNTAXES, HERMES
from orchestrator.formats.format import ChatFormat
from orchestrator.formats.syntax import CallSyntax, JsonCall, NamedCall
from orchestrator.prompt.format_probe import PROBE_CALL, TOOL_PROBE, Render, reads_back
from orchestrator.prompt.turn_end import ANSWER, FOLLOW_UP

NAME = "inferred"
_BARE_JSON = next(syntax for syntax in CALL_SYNTAXES if syntax.bare and not syntax.opener)
_OBJECT_START = re.compile(r"\{")
MOST_CHARS = 2000  # of a turn with two calls, which bounds the search for their JSON


def with_inferred_calls(format: ChatFormat, render: Render) -> ChatFormat:
    """For a template that shows tools. If it writes no calls, a bare JSON object is one."""
    prompt = render(TOOL_PROBE.messages, TOOL_PROBE.tools, True)
    if PROBE_CALL.name not in prompt:
        return format
    one, two = (_written(render, (PROBE_CALL,) * count)[:MOST_CHARS] for count in (1, 2))
    if PROBE_CALL.name not in one:
        unwritten = HERMES if HERMES.trigger in prompt else replace(_BARE_JSON, name=NAME)
        return replace(format, calls=unwritten, template_writes_calls=False)
    syntax = _syntax_of(one, two)
    return replace(format, calls=syntax) if syntax and reads_back(syntax, one) else format


def _written(render: Render, calls: tuple[ToolCall, ...]) -> str:
    """What stands for the calls, where another turn has its text."""
    spoken, called = (
        render((*TOOL_PROBE.messages, turn, Message("user", FOLLOW_UP)), TOOL_PROBE.tools, True)
        for turn in (Message("assistant", ANSWER), Message("assistant", tool_calls=calls))
    )
    before, _, after = spoken.partition(ANSWER)
    rest = called[_num_shared(before, called) :]
    return rest[: len(rest) - _num_shared(after[::-1], rest[::-1])]


def _num_shared(one: str, other: str) -> int:
    return sum(takewhile(bool, (a == b for a, b in zip(one, other, strict=False))))


def _syntax_of(one: str, two: str) -> CallSyntax | None:
    if not (found := _find_call(one)):
        return None
    start, end, body = found
    lead, tail = _layout(one[:start]), _layout(one[end:])
    if not lead:
        return None
    second = _find_call(two[end:])
    between = _layout(two[end : end + second[0]]) if second else ""
    if not second or (between.endswith(lead) and lead != "["):
        return CallSyntax(NAME, body, opener=f"{lead}\n", closer=f"\n{tail}", parallel=bool(second))
    # Templates forget the commas of a list, and models do not.
    separator = "," if lead.endswith("[") else between
    return CallSyntax(
        NAME,
        body,
        start=f"{lead}\n",
        separator=f"\n{separator}\n",
        end=f"\n{tail}",
        only_first=lead == "[",
    )


def _find_call(text: str) -> tuple[int, int, JsonCall | NamedCall] | None:
    """Where the first call's name and arguments start and end, and how they are joined."""
    arguments = json.loads(PROBE_CALL.arguments)
    for brace in _OBJECT_START.finditer(text):
        try:
            value, end = json.JSONDecoder().raw_decode(text, brace.start())
        except (ValueError, RecursionError):
            continue
        if value == arguments and (at := text.find(PROBE_CALL.name, 0, brace.start())) >= 0:
            return at, end, NamedCall(_layout(text[at + len(PROBE_CALL.name) : brace.start()]))
        name_key, arguments_key = (
            next((key for key in value if value[key] == wanted), "")
            for wanted in (PROBE_CALL.name, arguments)
        )
        if name_key and arguments_key:
            return brace.start(), end, JsonCall(name_key, arguments_key)
    return None


def _layout(text: str) -> str:
    """White space may vary at the ends of lines, and beside a list's brackets."""
    lines = re.sub(r"\s+(?=\[\s*$)|(?<=^\])\s+", "\n", text.strip()).split("\n")
    return "\n".join(filter(None, map(str.strip, lines)))
