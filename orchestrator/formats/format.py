"""One model's chat format: its reasoning tags and its call syntax."""

from dataclasses import dataclass, replace

from orchestrator.formats.families import GENERIC, THINK
from orchestrator.formats.harmony import END, Harmony
from orchestrator.formats.syntax import CallSyntax
from orchestrator.formats.thinking import ReasoningState, ThinkTags


@dataclass(frozen=True)
class ChatFormat:
    reasoning: ThinkTags | Harmony
    calls: CallSyntax
    turn_header: str = ""  # what the template writes before the assistant's words, if known
    template_writes_calls: bool = True  # Granite's asks for calls, but cannot show earlier ones
    regex_markers: frozenset[str] = frozenset()  # those that a YAML's regexes look for

    @property
    def generic(self) -> bool:
        """Whether the tools must be explained to the model in plain words."""
        return self.calls == GENERIC

    @property
    def markers(self) -> frozenset[str]:
        """Every marker that the parsers consume."""
        return self.reasoning.markers | self.calls.markers | self.regex_markers

    @property
    def message_ends(self) -> frozenset[str]:
        """Markers after which a reply goes on, though a vocabulary may list them as end tokens."""
        return frozenset({END} if isinstance(self.reasoning, Harmony) else ())

    def opening(self, prompt: str) -> ReasoningState:
        return self.reasoning.opening(prompt, self.turn_header)


PLAIN = ChatFormat(replace(THINK, expected=False), GENERIC)
