"""A grammar for calls as a YAML's `function.grammar` describes them."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.conversation import Tool
from orchestrator.formats.syntax import CallSyntax
from orchestrator.grammar.builder import ANY, GrammarBuilder
from orchestrator.grammar.calls import ToolCallGrammar

_NOT_JSON = rf"/\s*[^\s\x7b\x5b]/ {ANY}"


@dataclass(frozen=True)
class CallLayout:
    syntax: CallSyntax
    array: tuple[str, str, str] | None = None  # the layouts before, between and after several
    may_talk: bool = False  # the reply need not be a call
    text_before: bool = True
    text_after: bool = False


class FunctionBlockGrammar(ToolCallGrammar):
    """Unlike a family's syntax, this one may have no trigger: a reply is then a call or text."""

    def __init__(
        self, rules: GrammarBuilder, shape: CallLayout, tools: Sequence[Tool], *, parallel: bool
    ) -> None:
        super().__init__(rules, shape.syntax, tools, parallel=parallel)
        self._shape = shape
        self._array = shape.array if parallel else None

    def optional(self) -> str:
        rules, shape, trigger = self._rules, self._shape, self._syntax.trigger
        if not shape.may_talk:
            return self.forced()
        if not trigger:
            return rules.either([rules.lexeme(_NOT_JSON), self.forced()])
        text = rules.text_without(trigger)
        if not shape.text_before:
            lead = rules.layout("\n" + trigger, lazy=True)
            return rules.either([text, f"{lead} {self._after_trigger()}"])
        if not shape.text_after:
            return super().optional()
        # The next call is found in the text, which would otherwise swallow it.
        repeat = "*" if self._parallel else "?"
        call = f"{rules.text_through(trigger)} {self._after_trigger(alone=True)}"
        return rules.rule(f"({call}){repeat} {text}")

    def _any_body(self) -> str:
        rules, body = self._rules, super()._any_body()
        if not self._array:
            return body
        start, separator, end = map(rules.layout, self._array)
        return rules.either([body, f"{start} {body} ({separator} {body})* {end}"])
