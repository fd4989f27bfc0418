"""A tool's schema as a grammar, in each syntax for arguments."""

from collections.abc import Callable, Mapping
from typing import Any

from orchestrator.formats.python_arguments import KEYWORD
from orchestrator.formats.schemas import Schema
from orchestrator.formats.syntax import (
    Arguments,
    JsonArguments,
    PythonArguments,
    QuotedArguments,
    TaggedArguments,
)
from orchestrator.grammar.builder import GrammarBuilder, literal
from orchestrator.grammar.keywords import OF_STRINGS, branches
from orchestrator.grammar.keywords import UnsupportedSchema as UnsupportedSchema
from orchestrator.grammar.values import NOT_SPELLED, ValueGrammar, json_rule

_KEY = r"/[\w.-]+/"
_SINGLE_QUOTED = r"""/'([^'\\]|\\['"\\nrt])*'/"""


def arguments_rule(
    rules: GrammarBuilder, style: Arguments, schema: Schema, *, strict: bool = False
) -> str:
    """Rules that the syntax cannot enforce go to `rules.unenforced`, whether `strict` or not."""
    if isinstance(style, JsonArguments):
        return json_rule(rules, schema)
    grammar = _ArgumentGrammar(rules, schema)
    objects = [branch for branch in grammar.branches(schema) if branch["type"] == "object"]
    if isinstance(style, QuotedArguments):
        return rules.either(grammar.quoted(branch, style.quote) for branch in objects)
    if isinstance(style, PythonArguments):
        return rules.either(map(grammar.keywords, objects))
    return rules.either(grammar.tagged(branch, style) for branch in objects)


class _ArgumentGrammar(ValueGrammar):
    """For the syntaxes whose keys or strings are bare."""

    def branches(self, schema: Any) -> list[Schema]:
        try:
            return branches(schema, self._root)
        except UnsupportedSchema as error:
            self._rules.unenforced.append(str(error))
            return branches({}, self._root)

    def tagged(self, schema: Schema, tags: TaggedArguments) -> str:
        rules = self._rules

        def member(key: str, value: Any) -> str:
            values = [self._tagged_value(branch, tags) for branch in self.branches(value)]
            around = rules.layout(tags.before_key), rules.layout(tags.after_key)
            return f"{around[0]} {key} {around[1]} {rules.either(values)}"

        return self._joined(schema, "", member)

    def _tagged_value(self, schema: Schema, tags: TaggedArguments) -> str:
        rules = self._rules
        as_string, as_json = tags.type_flags or ("", "")
        if schema["type"] == "string":
            self._note_unspelled(schema)
            # Padding and text are one lexeme, since the text may start like the padding.
            text = f"{literal(as_string + tags.padding)} ({self._string(schema)})"
            return rules.text_through(tags.after_value, text, tags.padding)
        lead = literal(as_json + tags.padding)
        return f"{lead} {self._literal(schema)} {rules.layout(tags.padding + tags.after_value)}"

    def quoted(self, schema: Any, quote: str) -> str:
        return self._once(
            quote, schema, lambda: [self._quoted(each, quote) for each in self.branches(schema)]
        )

    def _quoted(self, schema: Schema, quote: str) -> str:
        rules = self._rules
        self._note_unspelled(schema)
        match schema["type"]:
            case "string":
                return f"{rules.layout(quote)} {rules.text_through(quote, self._string(schema))}"
            case "object":
                members = self._joined(
                    schema, '","', lambda key, value: f'{key} ":" {self.quoted(value, quote)}'
                )
                return f'"{{" {members} "}}"'
            case "array":
                if isinstance(schema.get("items"), list) or "prefixItems" in schema:
                    schema = {**schema, "items": {}}
                return self._array(schema, '","', lambda item: self.quoted(item, quote))
        return self._literal(schema)

    def keywords(self, schema: Schema) -> str:
        for key in self._named(schema)[0]:
            if not (key and key == key.strip() and KEYWORD.fullmatch(key)):
                raise UnsupportedSchema(f"the name {key!r}")
        return self._joined(schema, '", "', lambda key, value: f'{key} "=" {self._python(value)}')

    def _python(self, schema: Any) -> str:
        """JSON, which the parser reads too, and Python's own spelling of a simple value."""
        choices = []
        for branch in self.branches(schema):
            choices.append(self._literal(branch))
            if branch["type"] == "string" and not {"enum", *OF_STRINGS} & branch.keys():
                choices.append(_SINGLE_QUOTED)
        return self._rules.either(choices)

    def _joined(self, schema: Schema, comma: str, member: Callable[[str, Any], str]) -> str:
        """Other keys are offered only where none is named, or a name could have any value."""
        self._note_unspelled(schema)
        named, others = self._named(schema)
        if others is False and isinstance(schema.get("patternProperties"), Mapping):
            others = {"anyOf": list(schema["patternProperties"].values())}
        other = "" if named or others is False else self._rules.rule(member(_KEY, others))
        members = self._members(schema, named, lambda key, each: member(literal(key), each), other)
        return members.rule(self._rules, comma)

    def _literal(self, schema: Schema) -> str:
        # Many templates print these three as Python does, and so their models write them so.
        python = {"boolean": ['"True"', '"False"'], "null": ['"None"']}.get(schema["type"], [])
        return self._rules.either([self.json(schema), *([] if "enum" in schema else python)])

    def _note_unspelled(self, schema: Schema) -> None:
        self._rules.unenforced += sorted(NOT_SPELLED.get(schema["type"], set()) & schema.keys())
