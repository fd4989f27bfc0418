"""Tool calls in the syntax of the model's own family, which `formats/families.py` describes."""

from dataclasses import dataclass, replace

from orchestrator.conversation import Conversation, OutputConstraints, Tool
from orchestrator.formats.format import PLAIN, ChatFormat
from orchestrator.grammar.builder import GrammarBuilder
from orchestrator.grammar.calls import ToolCallGrammar
from orchestrator.prompt.jinja import rewrites
from orchestrator.tools.call_writer import with_calls_as_text
from orchestrator.tools.calling import Edit, ToolCalling
from orchestrator.tools.parser import CallParser, ToolCallParser


@dataclass(frozen=True)
class NativeCalling(ToolCalling):
    format: ChatFormat
    tools: tuple[Tool, ...] = ()
    parallel: bool = True

    calls_are_content = False

    def prepare(self, conversation: Conversation, constraints: OutputConstraints) -> Conversation:
        return with_written_calls(conversation, self.format)

    def enforces_calls(self, constraints: OutputConstraints) -> bool:
        is_strict = any(tool.strict for tool in self.tools)
        return is_strict or constraints.must_call or not constraints.parallel_calls

    def call_grammar(self, builder: GrammarBuilder, *, parallel: bool) -> ToolCallGrammar | None:
        if not self.tools:
            return None
        return ToolCallGrammar(builder, self.format.calls, self.tools, parallel=parallel)

    def start_parser(self, edit: Edit) -> CallParser:
        if not self.tools:
            return CallParser()
        return ToolCallParser(self.format, self.tools, parallel=self.parallel)


NO_TOOLS = NativeCalling(PLAIN)


def with_written_calls(conversation: Conversation, format: ChatFormat) -> Conversation:
    """For a template that shows tools but not earlier calls, these become the model's own text."""
    if format.template_writes_calls:
        return conversation
    messages = rewrites.order_results(tuple(rewrites.plain_arguments(conversation.messages)))
    # In an assistant's text these markers are meant, which they are not in an argument.
    written = (with_calls_as_text(m, format.calls, format.markers) for m in messages)
    return replace(conversation, messages=tuple(written))
