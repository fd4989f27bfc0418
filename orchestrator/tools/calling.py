"""The interface of a way to call tools: how they are shown, enforced and read back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar

from orchestrator.conversation import Conversation, OutputConstraints, Tool
from orchestrator.formats.format import ChatFormat
from orchestrator.grammar.builder import GrammarBuilder
from orchestrator.grammar.calls import ToolCallGrammar
from orchestrator.grammar.reply import ReplyGrammar, reply_grammar
from orchestrator.tools.parser import CallParser

Edit = Callable[[str], str]


class ToolCalling(ABC):
    """One request's tools, with the way in which its model calls them."""

    tools: tuple[Tool, ...]
    # Whether the calls are a part of the answer's text, even if the family has a channel for them.
    calls_are_content: ClassVar[bool] = True
    # Whether its parser runs regexes over the whole answer, which may be slow.
    reads_whole_answer: ClassVar[bool] = False

    @abstractmethod
    def prepare(self, conversation: Conversation, constraints: OutputConstraints) -> Conversation:
        """The conversation as the template is to see it."""

    @abstractmethod
    def enforces_calls(self, constraints: OutputConstraints) -> bool:
        """Whether the calls alone are a reason for a grammar."""

    @abstractmethod
    def call_grammar(self, builder: GrammarBuilder, *, parallel: bool) -> ToolCallGrammar | None:
        """None where the model may not call."""

    @abstractmethod
    def start_parser(self, edit: Edit) -> CallParser:
        """For one reply. `edit` applies the YAML's cuts and trims to a whole answer."""

    @property
    def extra_markers(self) -> frozenset[str]:
        """Those of its calls that the model's format does not have."""
        return frozenset()

    @property
    def only_calls(self) -> bool:
        """Whether its grammar leaves the model no free text."""
        return False

    def needs_grammar(self, constraints: OutputConstraints) -> bool:
        return constraints.has_document or (bool(self.tools) and self.enforces_calls(constraints))

    def build_grammar(
        self,
        format: ChatFormat,
        prompt: str,
        constraints: OutputConstraints,
        control_tokens: Mapping[str, int],
    ) -> str:
        return self.plan_grammar(format, prompt, constraints, control_tokens).text

    def plan_grammar(
        self,
        format: ChatFormat,
        prompt: str,
        constraints: OutputConstraints,
        control_tokens: Mapping[str, int],
    ) -> ReplyGrammar:
        """For the whole reply, reasoning included."""
        if not self.needs_grammar(constraints):
            return ReplyGrammar()
        builder = GrammarBuilder(control_tokens, format.markers | self.extra_markers)
        calls = self.call_grammar(builder, parallel=constraints.parallel_calls)
        text = reply_grammar(
            builder, format, prompt, constraints, calls, calls_are_content=self.calls_are_content
        )
        return ReplyGrammar(text, tuple(builder.notices))
