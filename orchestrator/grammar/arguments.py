"""A tool's schema as a grammar, in each syntax for arguments.

llguidance compiles what is written as JSON. Bare strings, and the objects and arrays that hold
them, are spelled out here.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

from orchestrator.formats.python_arguments import KEYWORD
from orchestrator.formats.schemas import Schema, look_up, type_name
from orchestrator.formats.syntax import (
    Arguments,
    JsonArguments,
    PythonArguments,
    QuotedArguments,
    TaggedArguments,
)
from orchestrator.grammar.builder import ANY, NOTHING, GrammarBuilder, literal

_TYPES = ["string", "number", "boolean", "null", "array", "object"]
_COMBINERS = {"$ref", "anyOf", "oneOf", "allOf"}
_SPELLED = {"type", "enum", "const", "properties", "required", "additionalProperties", "items"}
_SPELLED |= {"minLength", "maxLength", "pattern", "minItems", "maxItems"}
_STRING_RULES = {"enum", "minLength", "maxLength", "pattern", "format"}
_NOT_SPELLED = {
    "string": {"format"},
    "array": {"prefixItems", "additionalItems"},
    "object": {"patternProperties", "minProperties", "maxProperties", "enum", "const"},
}
_KEY = r"/[\w.-]+/"
_SINGLE_QUOTED = r"""/'([^'\\]|\\['"\\nrt])*'/"""

_Member = tuple[str, Any, bool]  # its key, its schema, and whether it is required


class UnsupportedSchema(Exception):
    """The schema has a rule that this syntax cannot enforce."""


def arguments_rule(rules: GrammarBuilder, style: Arguments, schema: Schema, *, strict: bool) -> str:
    if isinstance(style, JsonArguments):
        return rules.json(schema)
    grammar = _ArgumentGrammar(rules, schema, strict)
    if isinstance(style, QuotedArguments):
        return grammar.quoted(schema, style.quote)
    if isinstance(style, PythonArguments):
        return rules.either(map(grammar.keywords, grammar.branches(schema)))
    return rules.either(grammar.tagged(branch, style) for branch in grammar.branches(schema))


class _ArgumentGrammar:
    def __init__(self, rules: GrammarBuilder, root: Schema, strict: bool) -> None:
        self._rules = rules
        self._root = root
        self._strict = strict
        self._quoted: dict[str, str] = {}

    def branches(self, schema: Any) -> list[Schema]:
        """Schemas of one type each, any of which satisfies `schema`."""
        if not isinstance(schema, Mapping):
            return [] if schema is False else self.branches({})
        if keyword := min(_COMBINERS & schema.keys(), default=""):
            return self._combined(schema, keyword)
        stated = schema.get("type", _TYPES)
        types = [stated] if isinstance(stated, str) else stated
        if "const" not in schema and "enum" not in schema:
            return [{**schema, "type": each} for each in types]
        values = [schema["const"]] if "const" in schema else schema["enum"]
        allowed = {*types, "integer"} if "number" in types else types
        return [
            {**schema, "type": each, "enum": [v for v in values if type_name(v) == each]}
            for each in dict.fromkeys(map(type_name, values))
            if each in allowed
        ]

    def _combined(self, schema: Schema, keyword: str) -> list[Schema]:
        rest = {key: value for key, value in schema.items() if key != keyword}
        parts = [look_up(schema[keyword], self._root)] if keyword == "$ref" else schema[keyword]
        if keyword == "allOf" and len(parts) != 1:
            raise UnsupportedSchema("allOf")
        branches = []
        for part in parts:
            if part is None:
                raise UnsupportedSchema(f"the reference {schema[keyword]}")
            if part is not False:
                part = {} if part is True else part
                shared = (_SPELLED | _COMBINERS) & part.keys() & rest.keys()
                if any(part[key] != rest[key] for key in shared):
                    raise UnsupportedSchema(f"{keyword} beside {', '.join(sorted(shared))}")
                branches += self.branches({**part, **rest})
        return branches

    def tagged(self, schema: Schema, tags: TaggedArguments) -> str:
        rules = self._rules

        def member(key: str, value: Any) -> str:
            values = [self._tagged_value(branch, tags) for branch in self.branches(value)]
            around = rules.layout(tags.before_key), rules.layout(tags.after_key)
            return rules.rule(f"{around[0]} {key} {around[1]} {rules.either(values)}")

        members, others = self._members(schema)
        items = [
            member(literal(key), value) + ("" if required else "?")
            for key, value, required in members
        ]
        if others is not False:
            items.append(member(_KEY, others) + "*")
        return " ".join(items) or NOTHING

    def _tagged_value(self, schema: Schema, tags: TaggedArguments) -> str:
        rules = self._rules
        as_string, as_json = tags.type_flags or ("", "")
        if schema["type"] == "string":
            # Padding and text are one lexeme, since the text may start like the padding.
            text = f"{literal(as_string + tags.padding)} ({self._string(schema)})"
            return rules.text_through(tags.after_value, text, tags.padding)
        lead = literal(as_json + tags.padding)
        return f"{lead} {self._json(schema)} {rules.layout(tags.padding + tags.after_value)}"

    def quoted(self, schema: Any, quote: str) -> str:
        key = json.dumps(schema)
        if key not in self._quoted:
            self._quoted[key] = name = self._rules.reserve()
            choices = [self._quoted_branch(branch, quote) for branch in self.branches(schema)]
            self._rules.define(name, " | ".join(choices))
        return self._quoted[key]

    def _quoted_branch(self, schema: Schema, quote: str) -> str:
        rules = self._rules
        match schema["type"]:
            case "string":
                return f"{rules.layout(quote)} {rules.text_through(quote, self._string(schema))}"
            case "object":
                return f'"{{" {self._quoted_members(schema, quote)} "}}"'
            case "array":
                self._check(schema, "enum")
                fewest, most = schema.get("minItems", 0), schema.get("maxItems")
                if most == 0:
                    return '"[" "]"'
                item = self.quoted(schema.get("items", {}), quote)
                count = f"{{{max(fewest - 1, 0)},{most - 1 if most else ''}}}"
                items = item if most == 1 else f'{item} ("," {item}){count}'
                return f'"[" ({items}){"" if fewest else "?"} "]"'
        return self._json(schema)

    def _quoted_members(self, schema: Schema, quote: str) -> str:
        members, others = self._members(schema)
        members.sort(key=lambda member: member[0].lower())
        return self._joined(members, others, ",", lambda value: f'":" {self.quoted(value, quote)}')

    def keywords(self, schema: Schema) -> str:
        members, others = self._members(schema)
        for key, _, _ in members:
            if not (key and key == key.strip() and KEYWORD.fullmatch(key)):
                raise UnsupportedSchema(f"the name {key!r}")
        return self._joined(members, others, ", ", lambda value: f'"=" {self._python(value)}')

    def _python(self, schema: Any) -> str:
        """JSON, which the parser reads too, and Python's own spelling of a simple value."""
        choices = []
        for branch in self.branches(schema):
            choices.append(self._json(branch))
            if branch["type"] == "string" and not _STRING_RULES & branch.keys():
                choices.append(_SINGLE_QUOTED)
        return self._rules.either(choices)

    def _joined(
        self, members: list[_Member], others: Any, comma: str, after_key: Callable[[Any], str]
    ) -> str:
        rules, comma = self._rules, literal(comma)
        # Built from the last member: what may follow a member, and what may come first.
        after = first = NOTHING
        if others is not False:
            other = rules.rule(f"{_KEY} {after_key(others)}")
            after = rules.rule(f"({comma} {other})*")
            first = rules.rule(f"({other} {after})?")
        for key, value, required in reversed(members):
            present = rules.rule(f"{literal(key)} {after_key(value)} {after}")
            first = present if required else rules.either([present, first])
            after = rules.rule(f"{comma} {present}" + ("" if required else f" | {after}"))
        return first

    def _members(self, schema: Schema) -> tuple[list[_Member], Any]:
        """The named members, and the schema of any others.

        Others are offered only where none is named, or a name could come back with any value.
        """
        self._check(schema)
        required = schema.get("required", [])
        others = schema.get("additionalProperties", True)
        named = dict(schema.get("properties", {}))
        named |= {key: others for key in required if key not in named}
        members = [
            (key, value, key in required) for key, value in named.items() if value is not False
        ]
        return members, False if named else others

    def _string(self, schema: Schema) -> str:
        self._check(schema)
        conditions = [ANY]
        if "enum" in schema:
            conditions.append(f"({' | '.join(map(literal, schema['enum']))})")
        if "minLength" in schema or "maxLength" in schema:
            bounds = f"{schema.get('minLength', 0)},{schema.get('maxLength', '')}"
            conditions.append(f"/(?s:.{{{bounds}}})/")
        if pattern := schema.get("pattern"):
            conditions.append(_searched(pattern))
        return " & ".join(conditions)

    def _json(self, schema: Schema) -> str:
        if "$ref" in json.dumps(schema):
            schema = {**_rebased(schema), "$defs": {"root": _rebased(self._root)}}
        # Many templates print these three as Python does, and so their models write them so.
        python = {"boolean": ['"True"', '"False"'], "null": ['"None"']}.get(schema["type"], [])
        return self._rules.either([self._rules.json(schema), *([] if "enum" in schema else python)])

    def _check(self, schema: Schema, *more: str) -> None:
        unenforced = {*_NOT_SPELLED.get(schema["type"], ()), *more} & schema.keys()
        if unenforced and self._strict:
            raise UnsupportedSchema(", ".join(sorted(unenforced)))


def _searched(pattern: str) -> str:
    """A schema's pattern may match anywhere; a lexeme's must match the whole."""
    at_start = pattern.startswith("^")
    at_end = pattern.endswith("$") and not pattern.endswith(r"\$")
    core = pattern[at_start : len(pattern) - at_end]
    core = core.replace(r"\/", "/").replace("/", r"\x2f").replace("\n", r"\n")
    return f"({'' if at_start else ANY} /(?:{core})/ {'' if at_end else ANY})"


def _rebased(schema: Any) -> Any:
    """With its references leading into `$defs/root`."""
    if isinstance(schema, list):
        return [_rebased(item) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    return {
        key: value.replace("#", "#/$defs/root", 1)
        if key == "$ref" and isinstance(value, str)
        else _rebased(value)
        for key, value in schema.items()
    }
