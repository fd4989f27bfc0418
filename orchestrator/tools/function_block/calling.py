"""The `ToolCalling` of a Go template that shows tools. `planning.py` makes one for each request."""

from dataclasses import dataclass, replace

from orchestrator.conversation import Conversation, OutputConstraints, Tool
from orchestrator.formats.call_reader import CallArguments, CallOpened, Part
from orchestrator.grammar.builder import GrammarBuilder
from orchestrator.grammar.calls import ToolCallGrammar
from orchestrator.tools.calling import Edit, ToolCalling
from orchestrator.tools.function_block.grammar import CallLayout, FunctionBlockGrammar
from orchestrator.tools.function_block.parser import FunctionBlockParser, FunctionBlockRules
from orchestrator.tools.parser import CallParser


@dataclass(frozen=True)
class FunctionBlockCalling(ToolCalling):
    shown_tools: tuple[Tool, ...]  # with the pseudo-tool, if it is offered
    tools: tuple[Tool, ...]  # the same for a grammar, in which its message is required
    under_grammar: bool  # what LocalAI would tell the template
    shape: CallLayout | None  # None leaves the reply free
    reading: FunctionBlockRules

    reads_whole_answer = True

    @property
    def extra_markers(self) -> frozenset[str]:
        return self.shape.syntax.markers if self.shape else frozenset()

    @property
    def only_calls(self) -> bool:
        return self.reading.only_calls

    def prepare(self, conversation: Conversation, constraints: OutputConstraints) -> Conversation:
        return replace(conversation, tools=self.shown_tools, under_grammar=self.under_grammar)

    def enforces_calls(self, constraints: OutputConstraints) -> bool:
        return self.shape is not None

    def call_grammar(self, builder: GrammarBuilder, *, parallel: bool) -> ToolCallGrammar | None:
        if not self.shape:
            return None
        return FunctionBlockGrammar(builder, self.shape, self.tools, parallel=parallel)

    def start_parser(self, edit: Edit) -> CallParser:
        return _WholeAnswerParser(FunctionBlockParser(self.reading, self.tools), edit)


class _WholeAnswerParser(CallParser):
    precedes_stops = True

    def __init__(self, parser: FunctionBlockParser, edit: Edit) -> None:
        self._parser, self._edit = parser, edit

    def feed(self, text: str) -> list[Part]:
        content = self._parser.feed(text)
        self.num_held = self._parser.num_held
        return [content] if content else []

    def finish(self) -> list[Part]:
        content, calls = self._parser.finish(self._edit)
        self.num_held, self.unfinished, self.notices = (
            0,
            self._parser.unfinished,
            self._parser.notices,
        )
        parts: list[Part] = [content]
        for call in calls:
            parts += [CallOpened(call.name), CallArguments(call.arguments)]
        return parts
