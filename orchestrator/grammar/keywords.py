"""JSON Schema's keywords, and the ways to walk a schema and to split it into its alternatives."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from orchestrator.formats.schemas import Schema, look_up, type_name

TYPES = ["string", "number", "boolean", "null", "array", "object"]
COMBINERS = {"$ref", "anyOf", "oneOf", "allOf"}
OF_OBJECTS = {"properties", "required", "additionalProperties", "patternProperties"}
OF_OBJECTS |= {"minProperties", "maxProperties"}
OF_ARRAYS = {"items", "prefixItems", "additionalItems", "minItems", "maxItems"}
OF_NUMBERS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
OF_STRINGS = {"minLength", "maxLength", "pattern", "format"}
# Rules that llguidance lacks, kept in a relaxed schema for the grammars that are spelled out here.
LOOKAHEADS, UNIQUE = "x-podium-lookaheads", "x-podium-unique"
_RULES = {"type", "enum", "const", LOOKAHEADS, UNIQUE}
_RULES |= COMBINERS | OF_OBJECTS | OF_ARRAYS | OF_NUMBERS | OF_STRINGS

_HOLD_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_HOLD = ["items", "prefixItems", "additionalItems", "additionalProperties"]
_HOLD += ["anyOf", "oneOf", "allOf"]


class UnsupportedSchema(Exception):
    """The schema has a rule that this syntax cannot enforce."""


def lookaheads_of(schema: Schema) -> tuple[tuple[bool, str], ...]:
    """Only relaxing can have put a tuple there, as JSON has none."""
    return found if isinstance(found := schema.get(LOOKAHEADS), tuple) else ()


def subschemas(root: Any) -> Iterator[tuple[str, Any]]:
    """Each schema that is an object, with its JSON pointer. It may be edited before the next."""
    pending, seen = [("#", root)], set()
    while pending:
        path, schema = pending.pop()
        if isinstance(schema, list):
            pending += reversed([(f"{path}/{n}", each) for n, each in enumerate(schema)])
        elif isinstance(schema, Mapping) and id(schema) not in seen:
            seen.add(id(schema))
            yield path, schema
            inner = [(f"{path}/{key}", schema[key]) for key in _HOLD if key in schema]
            for key in _HOLD_BY_NAME:
                if isinstance(named := schema.get(key), Mapping):
                    inner += [(f"{path}/{key}/{name}", each) for name, each in named.items()]
            inner.append((schema.get("$ref", ""), look_up(schema.get("$ref"), root)))
            pending += reversed(inner)


def branches(schema: Any, root: Schema) -> list[Schema]:
    """Schemas of one type each and with no annotations, any of which satisfies `schema`."""
    return [typed for each in _alternatives(schema, root) for typed in _by_type(each)]


def _alternatives(schema: Any, root: Schema) -> list[Schema]:
    if not isinstance(schema, Mapping):
        return [] if schema is False else [{}]
    found: list[Schema] = [{k: v for k, v in schema.items() if k in _RULES - COMBINERS}]
    for keyword in sorted(COMBINERS & schema.keys()):
        parts = [look_up(schema[keyword], root)] if keyword == "$ref" else schema[keyword]
        if None in parts:
            raise UnsupportedSchema(f"the reference {schema[keyword]}")
        choices = [_alternatives(part, root) for part in parts]
        if keyword != "allOf":
            choices = [[each for some in choices for each in some]]
        for some in choices:
            found = [_merged(keyword, *pair) for pair in product(found, some)]
    return found


def _merged(keyword: str, one: Schema, other: Schema) -> Schema:
    merged = {**other, **one}
    clashes = {key for key in one.keys() & other.keys() if one[key] != other[key]}
    for closed, named in ((one, other), (other, one)):
        new = named.get("properties", {}).keys() - closed.get("properties", {}).keys()
        if new and closed.get("additionalProperties", True) is not True:
            clashes.add("additionalProperties")
    if unmergeable := clashes - {"properties", "required"}:
        raise UnsupportedSchema(f"{keyword} beside {', '.join(sorted(unmergeable))}")
    if "required" in clashes:
        merged["required"] = list(dict.fromkeys([*one["required"], *other["required"]]))
    if "properties" in clashes:
        first, second = one["properties"], other["properties"]
        both = {key: {"allOf": [first[key], second[key]]} for key in first if key in second}
        merged["properties"] = first | second | both
    return merged


def _by_type(schema: Schema) -> list[Schema]:
    stated = schema.get("type", TYPES)
    types = [stated] if isinstance(stated, str) else stated
    if "const" not in schema and "enum" not in schema:
        return [_as_type(schema, each) for each in types]
    values = [schema["const"]] if "const" in schema else schema["enum"]
    allowed = {*types, "integer"} if "number" in types else types
    return [
        _as_type(schema, each) | {"enum": [v for v in values if type_name(v) == each]}
        for each in dict.fromkeys(map(type_name, values))
        if each in allowed
    ]


def _as_type(schema: Schema, kind: str) -> dict[str, Any]:
    foreign = (set() if kind == "object" else OF_OBJECTS) | (
        set() if kind == "array" else OF_ARRAYS
    )
    return {key: value for key, value in schema.items() if key not in foreign} | {"type": kind}
