"""The types that a JSON Schema gives a value, for syntaxes that do not write values as JSON."""

from collections.abc import Mapping
from typing import Any

Schema = Mapping[str, Any]

_TYPE_NAMES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


def type_name(value: object) -> str:
    return _TYPE_NAMES.get(type(value), "")


def look_up(reference: object, root: Schema) -> Any:
    """What a `$ref` points to, or None."""
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    target: Any = root
    for step in reference.split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        target = target.get(key) if isinstance(target, Mapping) else None
    return target


def property_names(root: Schema) -> set[str]:
    named = (owner.get("properties") for owner in _branches(root, root))
    return {key for properties in named if isinstance(properties, Mapping) for key in properties}


def property_types(root: Schema, key: str) -> set[str]:
    """The types that an object's property may have. Empty where the schema does not say."""
    types: set[str] = set()
    for owner in _branches(root, root):
        properties = owner.get("properties")
        if isinstance(properties, Mapping) and key in properties:
            schema = properties[key]
        else:
            schema = owner.get("additionalProperties")
        for branch in _branches(schema, root):
            stated = branch.get("type")
            types.update(map(str, _listed(stated)), [stated] if isinstance(stated, str) else [])
            values = [branch["const"]] if "const" in branch else _listed(branch.get("enum"))
            types.update(map(type_name, values))
    return types | {"integer"} if "number" in types else types


def _branches(schema: object, root: Schema) -> list[Schema]:
    """The schema, and all that it refers to or combines."""
    found: dict[int, Schema] = {}
    pending = [schema]
    while pending:
        branch = pending.pop()
        if isinstance(branch, Mapping) and id(branch) not in found:
            found[id(branch)] = branch
            pending.append(look_up(branch.get("$ref"), root))
            for keyword in ("anyOf", "oneOf", "allOf"):
                pending += _listed(branch.get(keyword))
    return list(found.values())


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
