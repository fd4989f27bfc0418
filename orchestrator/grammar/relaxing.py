"""Turns a schema that llguidance refuses into the nearest one that it takes."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import regex

from orchestrator.formats.schemas import Schema, look_up
from orchestrator.grammar.builder import GrammarBuilder, compile_error
from orchestrator.grammar.keywords import (
    COMBINERS,
    LOOKAHEADS,
    OF_NUMBERS,
    UNIQUE,
    subschemas,
)
from orchestrator.grammar.patterns import without_lookarounds

_UNIMPLEMENTED = (
    *("not", "if", "then", "else", "uniqueItems", "contains", "minContains", "maxContains"),
    *("propertyNames", "dependencies", "dependentRequired", "dependentSchemas"),
    *("unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "$recursiveRef"),
)
_WITHOUT_EFFECT = {"uniqueItems": (False,), "propertyNames": (True, {}, {"type": "string"})}
_IDENTIFIERS = ("$dynamicAnchor", "$recursiveAnchor", "$vocabulary")
# Whether llguidance takes these depends on the rest of the schema. Each costs one compilation.
_DOUBTFUL = ("oneOf", "allOf", "patternProperties", "minProperties", "maxProperties")
_MOST_TRIALS = 24

_BASE64 = "^({0}{{4}})*({0}{{2}}==|{0}{{3}}=)?$"
_UUID = "^[0-9a-f]{{8}}-[0-9a-f]{{4}}-{0}[0-9a-f]{{3}}-[89ab][0-9a-f]{{3}}-[0-9a-f]{{12}}$"
_SHAPES_OF_FORMATS = {
    "base64": _BASE64.format("[A-Za-z0-9+/]"),
    "byte": _BASE64.format("[A-Za-z0-9+/]"),
    "base64url": "^[A-Za-z0-9_-]*={0,2}$",
    **{f"uuid{version}": _UUID.format(version) for version in range(1, 9)},
}

_Node = dict[str, Any]


class Relaxed(NamedTuple):
    schema: Schema
    unenforced: tuple[str, ...] = ()  # such as "uniqueItems at #/properties/tags"
    error: str = ""  # why it is no usable schema at all


def relax(schema: Schema) -> Relaxed:
    if not _error(schema):
        return Relaxed(schema)
    root = json.loads(json.dumps(schema))
    unenforced = [
        f"{rule} at {path}" for path, node in subschemas(root) for rule in _relax(node, root)
    ]
    if _error(root):
        unenforced += _relax_doubtful(root)
    return Relaxed(root, tuple(unenforced), _error(root))


def _error(schema: Schema) -> str:
    rules = GrammarBuilder({}, ())
    return compile_error(rules.lark(rules.json(schema)))


def _relax(node: _Node, root: Schema) -> Iterator[str]:
    """Edits one schema, and names the rules that are lost."""
    _translate(node, root)
    for keyword in _UNIMPLEMENTED:
        if keyword in node and node.pop(keyword) not in _WITHOUT_EFFECT.get(keyword, ()):
            yield keyword
    if isinstance(name := node.get("format"), str) and _error({"type": "string", "format": name}):
        del node["format"]
        if name in _SHAPES_OF_FORMATS:
            node.setdefault("pattern", _SHAPES_OF_FORMATS[name])
        yield f"format {name!r}"
    if _is_beyond_llguidance(node.get("pattern")):
        node["pattern"], lookaheads = without_lookarounds(node["pattern"])
        node[LOOKAHEADS] = tuple(lookaheads)
        if _is_beyond_llguidance(node["pattern"]):
            del node["pattern"]
        yield "pattern"
    for keyword in sorted(OF_NUMBERS & node.keys()):
        if isinstance(node[keyword], int | float) and _error({keyword: node[keyword]}):
            del node[keyword]
            yield keyword


def _is_beyond_llguidance(pattern: Any) -> bool:
    """A pattern that is no regex at all stays, and is refused."""
    if not (isinstance(pattern, str) and _error({"type": "string", "pattern": pattern})):
        return False
    try:
        regex.compile(without_lookarounds(pattern)[0])
    except regex.error:
        return False
    return True


def _translate(node: _Node, root: Schema) -> None:
    """Says with other keywords what llguidance can enforce of those that it lacks."""
    for keyword in _IDENTIFIERS:
        node.pop(keyword, None)
    if node.get("not") in (True, {}):  # zod's way to say that a value is absent
        node.clear()
        node["enum"] = []
    if node.get("uniqueItems") is True:
        node[UNIQUE] = True
    if "contains" in node and node.get("minContains") != 0:
        node.setdefault("minItems", node.get("minContains", 1))
    if not {*COMBINERS, "if", "dependentSchemas", "contains"} & node.keys():
        for kind, plain in (("Properties", "additionalProperties"), ("Items", "items")):
            if f"unevaluated{kind}" in node:
                node.setdefault(plain, node.pop(f"unevaluated{kind}"))
    if not {"properties", "patternProperties"} & node.keys():
        _translate_names(node, root)


def _translate_names(node: _Node, root: Schema) -> None:
    """A map whose keys are listed, or follow a pattern."""
    names, values = node.get("propertyNames"), node.get("additionalProperties", True)
    if isinstance(names, Mapping) and "$ref" in names:
        names = look_up(names["$ref"], root)
    if not isinstance(names, Mapping) or values is False:
        return
    rules = {key: names[key] for key in names.keys() - {"type", "title", "description"}}
    keys = [rules["const"]] if "const" in rules else rules.get("enum")
    lengths = f"^[\\s\\S]{{{rules.get('minLength', 0)},{rules.get('maxLength', '')}}}$"
    pattern = rules.get("pattern", lengths if {"minLength", "maxLength"} & rules.keys() else None)
    if isinstance(keys, list):
        node["properties"] = {key: values for key in keys if isinstance(key, str)}
    elif isinstance(pattern, str) and not _error({"patternProperties": {pattern: True}}):
        node["patternProperties"] = {pattern: values}
    else:
        return
    node["additionalProperties"] = False
    if rules.keys() in ({"enum"}, {"const"}, {"pattern"}) or rules.keys() <= {
        "minLength",
        "maxLength",
    }:
        del node["propertyNames"]


def _relax_doubtful(root: _Node) -> Iterator[str]:
    """Loosens all such schemas, and then puts back each one that does no harm."""
    nodes = [(path, node) for path, node in subschemas(root) if node.keys() & _DOUBTFUL]
    originals = [dict(node) for _, node in nodes]
    for _, node in nodes:
        _loosen(node)
    for trial, ((path, node), original) in enumerate(zip(nodes, originals, strict=True)):
        loosened = dict(node)
        _replace(node, original)
        if trial >= _MOST_TRIALS or _error(root):
            _replace(node, loosened)
            lost = [keyword for keyword in _DOUBTFUL if keyword in original]
            if lost != ["oneOf"] or not _is_discriminated(original["oneOf"], root):
                yield f"{', '.join(lost)} at {path}"


def _loosen(node: _Node) -> None:
    if "oneOf" in node:
        node.setdefault("anyOf", node.pop("oneOf"))
    if isinstance(parts := node.pop("allOf", None), list) and parts:
        node["allOf"] = parts[:1]
    if node.pop("patternProperties", None):
        node.pop("additionalProperties", None)
    node.pop("minProperties", None)
    node.pop("maxProperties", None)


def _replace(node: _Node, content: _Node) -> None:
    node.clear()
    node.update(content)


def _is_discriminated(parts: Any, root: Schema) -> bool:
    """pydantic's tagged unions are exclusive, which llguidance cannot see through a `$ref`."""
    if not isinstance(parts, list) or not all(isinstance(part, Mapping) for part in parts):
        return False
    resolved = [look_up(part.get("$ref"), root) or part for part in parts]
    return not _error({"oneOf": [_tags_of(part) for part in resolved]})


def _tags_of(schema: Any) -> Schema:
    properties = schema.get("properties") if isinstance(schema, Mapping) else None
    if not isinstance(properties, Mapping):
        return {}
    tags = {
        key: {"const": value["const"]}
        for key, value in properties.items()
        if isinstance(value, Mapping) and "const" in value
    }
    return {"type": "object", "properties": tags, "required": schema.get("required", [])}
