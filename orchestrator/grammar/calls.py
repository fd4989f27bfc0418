"""A grammar for calls of the offered tools, in a family's syntax."""

from collections.abc import Sequence

from orchestrator.conversation import Tool
from orchestrator.errors import InvalidRequest
from orchestrator.formats.schemas import Schema
from orchestrator.formats.syntax import (
    CallSyntax,
    JsonArguments,
    JsonCall,
    NamedCall,
    is_tag,
    words,
)
from orchestrator.grammar.arguments import UnsupportedSchema, arguments_rule
from orchestrator.grammar.builder import ANY, GAP, GrammarBuilder, compile_error, literal
from orchestrator.grammar.relaxing import relax

_ID = '/"[a-zA-Z0-9]{1,9}"/'
_TYPE_MEMBER = f'(/"type"/ {GAP} ":" {GAP} /"function"/ {GAP} ",")?'
_OPENS_OBJECT = {"$ref", "anyOf", "oneOf", "allOf", "additionalProperties", "minProperties"}
_OPENS_OBJECT |= {"patternProperties", "unevaluatedProperties"}


class ToolCallGrammar:
    def __init__(
        self, rules: GrammarBuilder, syntax: CallSyntax, tools: Sequence[Tool], *, parallel: bool
    ) -> None:
        self._rules = rules
        self._syntax = syntax
        self._parallel = parallel and syntax.parallel
        self._style = (
            syntax.body.arguments if isinstance(syntax.body, NamedCall) else JsonArguments()
        )
        self.interrupter = syntax.trigger if syntax.ends_reasoning else ""  # of a thought
        self.arguments = {tool.name: self._arguments(tool) for tool in tools}

    def forced(self, *, beside_document: bool = False) -> str:
        """Calls, and nothing before them."""
        syntax = self._syntax
        announced = self._rules.layout("\n" + syntax.trigger) + " " + self._after_trigger()
        # The lexer could not tell a bare JSON call from the start of a document in time.
        ambiguous = beside_document and isinstance(syntax.body, JsonCall)
        return self._rules.either([announced, *([] if ambiguous else self._bare())])

    def optional(self) -> str:
        """Free text, up to a trigger if there is one."""
        rules, trigger = self._rules, self._syntax.trigger
        if self._syntax.only_first:
            text = rules.lexeme(rf"{ANY} & ~(/\s*/ {literal(trigger)} {ANY})")
            return rules.either([text, self.forced()])
        calls = f"{rules.text_through(trigger)} {self._after_trigger()}"
        return rules.either([rules.text_without(trigger), calls, *self._bare(), *self._no_call()])

    def after_open_thought(self, closer: str) -> str:
        """The rest of a thought, and calls in the place of its `closer`."""
        thought = self._rules.anything_through(self._syntax.trigger, closer)
        return f"{thought} {self._after_trigger()}"

    def in_open_thought(self, closer: str) -> list[str]:
        """A thought may draft a call, so one that is never closed is free, and is checked later."""
        last = words(f"{self._syntax.closer}\n{self._syntax.end}")[-1:]
        return [self._rules.anything_ending_in(tag, closer) for tag in filter(is_tag, last)]

    def _no_call(self) -> list[str]:
        """A trigger that also ends an answer must not force a call. The reply stops after it."""
        if not self._syntax.own_message:
            return []
        rules = self._rules
        trigger, header = words(self._syntax.start)[:2]
        role = rules.text_before_token(header)
        other = rules.lexeme(rf"{ANY} & ~(/\s*/ {literal(role)} {ANY})")
        return [f"{rules.text_through(trigger)} {other}"]

    def _after_trigger(self, *, alone: bool = False) -> str:
        rules, syntax = self._rules, self._syntax
        lead = rules.layout((syntax.start + syntax.opener).removeprefix(syntax.trigger))
        return rules.rule(f"{lead} {self._any_body()} {self._after_first_body(alone=alone)}")

    def _after_first_body(self, *, alone: bool = False) -> str:
        rules, syntax = self._rules, self._syntax
        closer, end = rules.layout(syntax.closer), rules.layout(syntax.end + "\n")
        if not self._parallel or (alone and not syntax.start):
            return f"{closer} {end}"
        lead = rules.layout(syntax.separator + syntax.opener)
        return rules.rule(f"{closer} ({lead} {self._any_body()} {closer})* {end}")

    def _any_body(self) -> str:
        return self._rules.either(self._body(name) for name in self.arguments)

    def _body(self, name: str) -> str:
        rules, body, arguments = self._rules, self._syntax.body, self.arguments[name]
        if isinstance(body, JsonCall):
            named, key = f"{literal(body.name_key)}: {literal(name)}", literal(body.arguments_key)
            if body.arguments_first:
                return f'"{{" {literal(f"{key}: ")} {arguments} {literal(f", {named}")} "}}"'
            head = f"{named}, {key}: "
            first = f'{literal(f"{literal(body.id_first)}: ")} {_ID} ", "' if body.id_first else ""
            last = f"({literal(f', {literal(body.id_last)}: ')} {_ID})?" if body.id_last else ""
            return f'"{{" {first} {literal(head)} {arguments} {last} "}}"'
        call_id = f"/{body.id_pattern}/ {rules.layout(body.after_id)}" if body.id_pattern else ""
        return f"{literal(name)} {rules.layout(body.after_name)} {call_id} {arguments}"

    def _bare(self) -> list[str]:
        """Each way to start that the parser takes for a call without its trigger."""
        if not self._syntax.bare:
            return []
        calls = []
        for name, arguments in self.arguments.items():
            if isinstance(self._syntax.body, NamedCall):
                head, rest = rf"{literal(name)} /\s/", arguments
            else:
                parts = ['"{"', _TYPE_MEMBER, *map(literal, ['"name"', ":", literal(name), ","])]
                head = f" {GAP} ".join([*parts, '/"(parameters|arguments)"/', '":"'])
                rest = f'" "? {arguments} "}}"'
            start = self._rules.lexeme(f"{GAP} {head}", lazy=True)
            calls.append(f"{start} {rest} {self._after_first_body()}")
        return calls

    def _arguments(self, tool: Tool) -> str:
        rules = self._rules
        schema, unenforced, error = relax(_as_arguments(tool.parameters))
        if cause := error or self._obstacle(schema):
            if tool.strict:
                raise InvalidRequest(
                    f"The schema of the strict tool {tool.name!r} cannot be enforced: {cause}. "
                    "Change the schema, or turn strict off.",
                    param="tools",
                )
            schema, unenforced = {"type": "object"}, (f"anything but its type ({cause})",)
        rules.unenforced += unenforced
        rule = arguments_rule(rules, self._style, schema)
        rules.report_unenforced(f"the tool {tool.name}")
        return rule

    def _obstacle(self, schema: Schema) -> str:
        if isinstance(self._style, JsonArguments):
            return ""
        trial = self._rules.blank()
        try:
            start = arguments_rule(trial, self._style, schema)
        except UnsupportedSchema as error:
            return f"the {self._syntax.name} call syntax cannot express {error}"
        except RecursionError:
            return "its $ref entries refer to each other in a circle"
        return compile_error(trial.lark(start))


def _as_arguments(schema: Schema) -> Schema:
    """An object, and unless the schema says otherwise, one with no arguments but those it names."""
    properties, required = schema.get("properties", {}), schema.get("required", [])
    closed = (
        (not schema or "properties" in schema)
        and not _OPENS_OBJECT & schema.keys()
        and isinstance(properties, dict)
        and isinstance(required, list)
        and all(isinstance(key, str) and key in properties for key in required)
    )
    return {**schema, "type": "object"} | ({"additionalProperties": False} if closed else {})
