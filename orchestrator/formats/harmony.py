"""gpt-oss's replies: a series of messages, each with a header that says what it is."""

import re
from dataclasses import dataclass

from orchestrator.formats.repairs import Repair
from orchestrator.formats.scanner import Reading, Scanner
from orchestrator.formats.syntax import CallSyntax, NamedCall
from orchestrator.formats.thinking import ReasoningSinks, ReasoningStage, ReasoningState

START, CHANNEL, CONSTRAIN = "<|start|>", "<|channel|>", "<|constrain|>"
MESSAGE, END = "<|message|>", "<|end|>"
RECIPIENT = " to=functions."

# A header has several spellings. `Harmony.read` hands each call on in this one.
HARMONY_CALLS = CallSyntax(
    "harmony", NamedCall(MESSAGE), opener=f"{CHANNEL}commentary{RECIPIENT}", parallel=False
)

_HEADER_STARTS = (START, CHANNEL, MESSAGE, "to=")
_FUNCTION = re.compile(r"to=functions\.([^\s<]+)")
_ANY_RECIPIENT = re.compile(r"to=([^\s<]+)")
_ANALYSIS = re.compile(re.escape(CHANNEL) + r"\s*analysis")


@dataclass(frozen=True)
class Harmony:
    @property
    def markers(self) -> frozenset[str]:
        return frozenset({START, CHANNEL, CONSTRAIN, MESSAGE, END})

    def opening(self, prompt: str, turn_header: str) -> ReasoningState:
        header, in_body, body = prompt.rpartition(START)[2].partition(MESSAGE)
        if not in_body or body.endswith(END):
            return ReasoningState(ReasoningStage.UNDECIDED)
        stage = ReasoningStage.THINKING if _ANALYSIS.search(header) else ReasoningStage.ANSWERING
        return ReasoningState(stage, mid_text=bool(body))

    def read(self, scanner: Scanner, opening: ReasoningState, out: ReasoningSinks) -> Reading[None]:
        if opening.stage is not ReasoningStage.UNDECIDED:
            if not opening.mid_text:
                yield from scanner.space()
            yield from _read_body(scanner, opening.stage is ReasoningStage.THINKING, out)
        while True:
            yield from scanner.space()
            if not (yield from scanner.peek()):
                return
            header = yield from _read_header(scanner)
            if header is None:
                return
            function = _FUNCTION.search(header) if out.takes_calls else None
            if not function and (recipient := _ANY_RECIPIENT.search(header)):
                if recipient[1] in out.tool_names:
                    function = recipient
                    out.repairs.add(Repair.NAMESPACE)
                else:
                    out.stray_recipient = recipient[1]
            thinking = not function and bool(_ANALYSIS.search(header))
            sink = out.thought if thinking else out.answer
            if sink.passed_text:
                sink("\n\n")
            if function:
                sink(HARMONY_CALLS.opener + function[1] + MESSAGE)
            yield from scanner.space()
            yield from _read_body(scanner, thinking, out)


def _read_header(scanner: Scanner) -> Reading[str | None]:
    """It is "" where the model wrote none, and None where the reply ends inside it."""
    for start in _HEADER_STARTS:
        if (yield from scanner.sees(start)):
            parts: list[str] = []
            yield from scanner.stream_until((MESSAGE,), parts.append)
            return "".join(parts) if (yield from scanner.accept(MESSAGE)) else None
    return ""


def _read_body(scanner: Scanner, thinking: bool, out: ReasoningSinks) -> Reading[None]:
    sink = out.thought if thinking else out.answer
    marker = yield from scanner.stream_until((END, START, CHANNEL), sink)
    out.unclosed = thinking and not marker
    if not marker and not thinking:
        sink.flush()
    sink.drop()
    yield from scanner.accept(END)
