"""Parts a reply into reasoning and answer, as it streams."""

from dataclasses import dataclass

from orchestrator.formats.format import Format
from orchestrator.formats.scanner import Scanner
from orchestrator.formats.thinking import Strands
from orchestrator.notice import Notice


@dataclass(frozen=True)
class Thought:
    text: str


class ReasoningSplitter:
    def __init__(self, format: Format, prompt: str, takes_calls: bool) -> None:
        calls = format.calls
        self._parts: list[Thought | str] = []
        self._scanner = Scanner()
        self._strands = Strands(
            lambda text: self._parts.append(Thought(text)),
            self._parts.append,
            takes_calls=takes_calls,
            call_trigger=calls.trigger if takes_calls and calls.ends_reasoning else "",
        )
        self._reading = format.reasoning.read(self._scanner, format.opening(prompt), self._strands)

    @property
    def unclosed(self) -> bool:
        """Whether the reply ended inside its reasoning."""
        return self._strands.unclosed

    @property
    def notices(self) -> list[Notice]:
        recipient = self._strands.stray_recipient
        message = (
            f"The model called {recipient[:80]!r}, which the request does not offer, so the "
            "arguments are left as text. Offer the tool, or take it out of the messages."
        )
        return [Notice("malformed_call", message)] if recipient else []

    @property
    def num_held(self) -> int:
        """The characters that were fed, and may yet come out."""
        strands = self._strands
        return self._scanner.num_unread + strands.thought.num_held + strands.answer.num_held

    def feed(self, text: str) -> list[Thought | str]:
        self._scanner.feed(text)
        next(self._reading, None)
        parts = self._parts.copy()
        self._parts.clear()
        return parts

    def finish(self) -> list[Thought | str]:
        self._scanner.ended = True
        return self.feed("")


def start_reasoning(format: Format, prompt: str, *, takes_calls: bool = True) -> ReasoningSplitter:
    return ReasoningSplitter(format, prompt, takes_calls)
