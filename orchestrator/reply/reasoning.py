"""Parts a reply into reasoning and answer, as it streams."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.conversation import Tool
from orchestrator.formats.format import ChatFormat
from orchestrator.formats.misplaced_calls import CallSpotter
from orchestrator.formats.repairs import repair_notice
from orchestrator.formats.scanner import Scanner
from orchestrator.formats.thinking import ReasoningSinks
from orchestrator.notice import Notice, NoticeCode


@dataclass(frozen=True)
class ReasoningText:
    text: str


class ReasoningSplitter:
    def __init__(
        self, format: ChatFormat, prompt: str, takes_calls: bool, tools: Sequence[Tool] = ()
    ) -> None:
        calls = format.calls
        self._parts: list[ReasoningText | str] = []
        self._scanner = Scanner()
        self._sinks = ReasoningSinks(
            lambda text: self._parts.append(ReasoningText(text)),
            self._parts.append,
            takes_calls=takes_calls,
            call_trigger=calls.trigger if takes_calls and calls.ends_reasoning else "",
            spotter=CallSpotter(calls, tools, self._scanner) if tools else None,
            tool_names={tool.name for tool in tools},
        )
        self._reading = format.reasoning.read(self._scanner, format.opening(prompt), self._sinks)

    @property
    def unclosed(self) -> bool:
        """Whether the reply ended inside its reasoning."""
        return self._sinks.unclosed

    @property
    def notices(self) -> list[Notice]:
        recipient, repairs = self._sinks.stray_recipient, self._sinks.repairs
        message = (
            f"The model called {recipient[:80]!r}, which the request does not offer, so the "
            "arguments are left as text. Offer the tool, or take it out of the messages."
        )
        stray = [Notice(NoticeCode.MALFORMED_CALL, message)] if recipient else []
        return [*stray, repair_notice("a tool", repairs)] if repairs else stray

    @property
    def num_held(self) -> int:
        """The characters that were fed, and may yet come out."""
        sinks = self._sinks
        return self._scanner.num_held + sinks.thought.num_held + sinks.answer.num_held

    def feed(self, text: str) -> list[ReasoningText | str]:
        self._scanner.feed(text)
        next(self._reading, None)
        parts = self._parts.copy()
        self._parts.clear()
        return parts

    def finish(self, *, turn_ended: bool = False) -> list[ReasoningText | str]:
        """`turn_ended` says that the model itself ended the reply."""
        self._scanner.ended, self._scanner.turn_ended = True, turn_ended
        return self.feed("")


def start_reasoning(
    format: ChatFormat, prompt: str, *, takes_calls: bool = True, tools: Sequence[Tool] = ()
) -> ReasoningSplitter:
    return ReasoningSplitter(format, prompt, takes_calls, tools)
