"""A schema as a grammar of JSON, and the parts that the other syntaxes for arguments share.

llguidance compiles a schema by itself, but fixes the order of its properties. Where that could
lose one, the objects and arrays are spelled out here, and only what is inside them is left to it.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

from orchestrator.formats.schemas import Schema
from orchestrator.grammar.builder import ANY, GrammarBuilder, compile_error, literal
from orchestrator.grammar.keywords import (
    COMBINERS,
    UNIQUE,
    UnsupportedSchema,
    branches,
    lookaheads_of,
    subschemas,
)
from orchestrator.grammar.members import NUM_BITS, Members, distinct
from orchestrator.grammar.patterns import searched

NOT_SPELLED = {
    "string": {"format"},
    "array": {"prefixItems", "additionalItems", "enum"},
    "object": {"patternProperties", "minProperties", "maxProperties", "enum"},
}
# The separators are lexemes of their own, as in llguidance, since the longer of two would win.
_COMMA, _COLON = '", "', '": "'
_JSON_TEXT = r'/([^"\\\x00-\x1f\x7f]|\\["\\bfnrt])*/'


def json_rule(rules: GrammarBuilder, schema: Schema, *, keeps_order: bool = False) -> str:
    """`keeps_order` is for the required properties, which no order can lose."""

    def spelled(builder: GrammarBuilder) -> str:
        return ValueGrammar(builder, schema, keeps_order=keeps_order).json(schema)

    if any(_gains_by_spelling(each, keeps_order) for _, each in subschemas(schema)):
        trial = rules.blank()
        try:
            if not compile_error(trial.lark(spelled(trial))):
                return spelled(rules)
        except RecursionError:
            pass
        rules.unenforced.append("a free order of properties")
    return rules.json(schema)


def _gains_by_spelling(schema: Schema, keeps_order: bool) -> bool:
    names = schema.get("properties", {}).keys()
    is_free = names - set(schema.get("required", [])) if keeps_order else names
    return bool((is_free and len(names) > 1) or lookaheads_of(schema) or UNIQUE in schema)


class ValueGrammar:
    def __init__(self, rules: GrammarBuilder, root: Schema, *, keeps_order: bool = False) -> None:
        self._rules = rules
        self._root = root
        self._keeps_order = keeps_order
        self._names: dict[tuple[str, str], str] = {}

    def json(self, schema: Any) -> str:
        def choices() -> list[str]:
            try:
                found = branches(schema, self._root)
            except UnsupportedSchema:
                return [self._compiled(schema)]
            is_plain = isinstance(schema, Mapping) and not COMBINERS & schema.keys()
            if not found or (len(found) > 1 and is_plain and not any(map(_is_spelled, found))):
                return [self._compiled(schema)]
            return [self._json_branch(branch) for branch in found]

        return self._once("json", schema, choices)

    def _once(self, syntax: str, schema: Any, choices: Callable[[], list[str]]) -> str:
        """Named before it is built, so that a schema may contain itself."""
        key = syntax, json.dumps(schema)
        if key not in self._names:
            self._names[key] = name = self._rules.reserve()
            self._rules.define(name, " | ".join(choices()))
        return self._names[key]

    def _json_branch(self, schema: Schema) -> str:
        rules = self._rules
        if not _is_spelled(schema):
            return self._compiled(schema)
        if schema["type"] == "array":
            return self._array(schema, _COMMA, self.json)
        if schema["type"] == "string":
            return rules.lexeme(f'"\\"" ({_JSON_TEXT} & {self._string(schema)}) "\\""')
        named, others = self._named(schema)
        names = schema.get("properties", {})
        keys = {key: literal(json.dumps(key, ensure_ascii=False)) for key in names}
        other = ""
        if others is not False:
            unnamed = f" & ~({' | '.join(keys.values())})" if keys else ""
            key = rules.lexeme(f'("\\"" {_JSON_TEXT} "\\""){unnamed}')
            other = rules.rule(f"{key} {_COLON} {self.json(others)}")
        members = self._members(
            schema, named, lambda key, value: f"{keys[key]} {_COLON} {self.json(value)}", other
        )
        return f'"{{" {members.rule(rules, _COMMA)} "}}"'

    def _compiled(self, schema: Any) -> str:
        schema = schema if isinstance(schema, Mapping) else {"anyOf": [schema]}
        if '"$ref"' in json.dumps(schema):
            schema = {**_rebased(schema), "$defs": {"root": _rebased(self._root)}}
        return self._rules.json(schema)

    def _named(self, schema: Schema) -> tuple[dict[str, Any], Any]:
        """The schemas of the members that may be written, and that of any others."""
        others = schema.get("additionalProperties", True)
        named = dict(schema.get("properties", {}))
        named |= {key: others for key in schema.get("required", []) if key not in named}
        return {key: value for key, value in named.items() if not _is_never(value)}, others

    def _members(
        self, schema: Schema, named: dict[str, Any], member: Callable[[str, Any], str], other: str
    ) -> Members:
        required = set(schema.get("required", []))
        rules = {key: self._rules.rule(member(key, value)) for key, value in named.items()}
        return Members(
            [rule for key, rule in rules.items() if key in required],
            [rule for key, rule in rules.items() if key not in required],
            other,
            self._keeps_order,
        )

    def _array(self, schema: Schema, comma: str, value: Callable[[Any], str]) -> str:
        fewest, most = schema.get("minItems", 0), schema.get("maxItems")
        items = schema.get("items", {})
        if most == 0 or _is_never(items):
            return '"[" "]"'
        if UNIQUE in schema and fewest <= len(values := self._all_values(items)) > 0:
            each = [value({"const": item}) for item in values]
            most = min(most or NUM_BITS, len(each))
            some = distinct(self._rules, each, comma, fewest, most)
        else:
            item, count = value(items), f"{{{max(fewest - 1, 0)},{most - 1 if most else ''}}}"
            some = item if most == 1 else f"{item} ({comma} {item}){count}"
        return f'"[" ({some}){"" if fewest else "?"} "]"'

    def _all_values(self, schema: Any) -> list[Any]:
        """Those of a short `enum`, or none."""
        try:
            found = branches(schema, self._root)
        except UnsupportedSchema:
            return []
        if not all(branch.keys() - {"const"} == {"type", "enum"} for branch in found):
            return []
        values = {json.dumps(value): value for branch in found for value in branch["enum"]}
        return list(values.values()) if len(values) < NUM_BITS else []

    def _string(self, schema: Schema) -> str:
        conditions = [ANY]
        if "enum" in schema:
            conditions.append(f"({' | '.join(map(literal, schema['enum']))})")
        if "minLength" in schema or "maxLength" in schema:
            bounds = f"{schema.get('minLength', 0)},{schema.get('maxLength', '')}"
            conditions.append(f"/(?s:.{{{bounds}}})/")
        patterns = [(True, schema["pattern"])] if schema.get("pattern") else []
        for must_match, pattern in (*patterns, *lookaheads_of(schema)):
            trial = self._rules.blank()
            if compile_error(trial.lark(trial.lexeme(searched(pattern)))):
                self._rules.unenforced.append(f"pattern {pattern!r}")
            else:
                conditions.append(("" if must_match else "~") + searched(pattern))
        return " & ".join(conditions)


def _is_spelled(schema: Schema) -> bool:
    if NOT_SPELLED.get(schema["type"], set()) & schema.keys():
        return False
    if schema["type"] == "object":
        named = schema.get("properties", {})
        if not (named or isinstance(schema.get("additionalProperties"), Mapping)):
            return False
        return all(key in named and not _is_never(named[key]) for key in schema.get("required", []))
    if schema["type"] == "array":
        return isinstance(schema.get("items"), Mapping)
    return schema["type"] == "string" and bool(lookaheads_of(schema)) and "enum" not in schema


def _is_never(schema: Any) -> bool:
    return schema is False or (isinstance(schema, Mapping) and schema.get("enum") == [])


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
