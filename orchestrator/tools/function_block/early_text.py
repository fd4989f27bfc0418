"""The words of an answer that can be streamed before its calls are read."""

import json
import re
from collections.abc import Mapping

from orchestrator.conversation import Tool
from orchestrator.formats.scanner import Reading, Scanner, Sink, WhitespaceTrimmer
from orchestrator.formats.syntax import CallSyntax, JsonCall
from orchestrator.tools.function_block.json_calls import printable

_MAY_OPEN_CALL = ("{", "[", "<", "`")
_UNESCAPED = re.compile(r'[^"\\]*')
_HIGH_SURROGATE = re.compile(r"\\ud[89ab]", re.IGNORECASE)
_MESSAGE = '{"message": "'


def read_prose(scanner: Scanner, syntax: CallSyntax | None, sink: Sink) -> Reading[None]:
    """The text before the first character that may belong to a call."""
    trigger = (syntax.trigger,) if syntax and syntax.trigger else ()
    yield from scanner.stream_until(_MAY_OPEN_CALL + trigger, WhitespaceTrimmer(sink))


def read_message(
    scanner: Scanner, syntax: CallSyntax, answer_name: str, tools: Mapping[str, Tool], sink: Sink
) -> Reading[None]:
    """The pseudo-tool's message, if the first call can only be that. A grammar spaces the JSON."""
    lead: list[str] = []
    yield from scanner.stream_until(("{",), lead.append)
    if not isinstance(body := syntax.body, JsonCall):
        is_answer, head = "".join(lead).endswith(f"={answer_name}>"), ""
    elif body.arguments_first:
        is_answer = [name for name in tools if _may_take_message(tools[name])] == [answer_name]
        head = f'{{"{body.arguments_key}": '
    else:
        is_answer, head = True, f'{{"{body.name_key}": "{answer_name}", "{body.arguments_key}": '
    if is_answer and (yield from scanner.accept(head + _MESSAGE)):
        sink("")
        yield from _read_string(scanner, sink)


def _may_take_message(tool: Tool) -> bool:
    schema = tool.parameters
    properties = schema.get("properties")
    if not isinstance(properties, Mapping):
        return bool(schema)
    return "message" in properties or bool(schema.get("additionalProperties"))


def _read_string(scanner: Scanner, sink: Sink) -> Reading[None]:
    while True:
        yield from scanner.stream_run(_UNESCAPED, sink)
        if (yield from scanner.peek()) != "\\":
            return
        escape = yield from _take(scanner, 6 if (yield from scanner.sees("\\u")) else 2)
        if _HIGH_SURROGATE.match(escape) and (yield from scanner.sees("\\u")):
            escape += yield from _take(scanner, 6)
        try:
            sink(printable(json.loads(f'"{escape}"')))
        except ValueError:
            return  # the reply ended inside it


def _take(scanner: Scanner, num_chars: int) -> Reading[str]:
    yield from scanner.peek(num_chars - 1)
    return scanner.take(num_chars)
