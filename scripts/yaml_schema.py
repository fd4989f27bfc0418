"""Rewrite docs/model.schema.json from ModelConfig: `python -m scripts.yaml_schema`.

An editor types a value by its spelling and Podium by its key, so the schema is looser than the
one that pydantic gives: it takes every usual spelling, and is strict about the keys.
"""

import json
from pathlib import Path
from typing import Any

from gallery.store.reference_voice import VOICE_KEYS
from orchestrator.config.schema.model import SECTIONS
from orchestrator.config.schema.section import KeyPath
from orchestrator.config.unused import LOCALAI_KEYS

FILE = Path(__file__).parents[1] / "docs" / "model.schema.json"

Schema = dict[str, Any]

BOOLEAN_WORDS = "true|false|yes|no|on|off"
SPELLINGS: dict[str, Schema] = {
    "string": {"type": ["string", "number", "boolean"]},
    "integer": {"type": ["integer", "string"], "pattern": r"^([-+]?\d+)?$"},
    "number": {"type": ["number", "string"], "pattern": r"^([-+]?[\d.]+([eE][-+]?\d+)?)?$"},
}
BOUNDS = ("minimum", "maximum")


def any_case(words: str) -> str:
    """JSON Schema's patterns have no flags."""
    letters = (f"[{c}{c.upper()}]" if c.isalpha() else c.replace(".", r"\.") for c in words)
    return f"^({''.join(letters)})?$"


def value_schema(schema: Schema, key: KeyPath) -> Schema:
    schema = schema | schema.get("anyOf", [{}])[0]  # the other choice is null
    if key == ("replicas",):
        return section_schema(key) | {"type": ["object", "integer", "string", "null"]}
    if "$ref" in schema:
        return section_schema(key)
    if key == ("tensor_split",):
        return {"type": ["array", "string", "number", "null"]}
    if schema["type"] == "array":
        item = value_schema(schema["items"], key)
        return item | {"type": [*item["type"], "array"], "items": item}  # one stands for a list
    if "enum" in schema:
        words, kinds = "|".join(schema["enum"]), ["string", "null"]
        if "on" in schema["enum"]:
            words, kinds = f"{words}|true|false|yes|no|enabled|disabled", [*kinds, "boolean"]
        return {"type": kinds, "pattern": any_case(words), "examples": schema["enum"]}
    spelling = SPELLINGS.get(schema["type"], {"type": [schema["type"]]})
    if schema["type"] == "boolean":
        spelling = {"type": ["boolean", "string"], "pattern": any_case(BOOLEAN_WORDS)}
    bounds = {bound: schema[bound] for bound in BOUNDS if bound in schema}
    return spelling | bounds | {"type": [*spelling["type"], "null"]}


def section_schema(at: KeyPath) -> Schema:
    own = SECTIONS[at].model_json_schema()
    properties = {
        name: {"description": schema["description"], **value_schema(schema, (*at, name))}
        for name, schema in own["properties"].items()
    }
    ignored = {"description": "A LocalAI key that Podium does not act on."}
    properties |= {key[-1]: ignored for key in LOCALAI_KEYS if key[:-1] == at}
    voice = {"description": "Names the reference voice of an attached speech backend."}
    properties |= {key[len(at)]: voice for key in VOICE_KEYS if key[:-1] in (at, (*at, "vall-e"))}
    required = {"required": own["required"]} if at and "required" in own else {}
    closed = {"additionalProperties": False}
    return {"type": ["object", "null"], "properties": properties, **required, **closed}


def schema_text() -> str:
    model = {"$ref": "#/definitions/model"}
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A Podium model, or a list of them",
        "if": {"type": "array"},
        "then": {"items": model},
        "else": model,
        "definitions": {"model": section_schema(()) | {"type": "object"}},
    }
    return json.dumps(schema, indent=1) + "\n"


if __name__ == "__main__":
    FILE.write_text(schema_text(), encoding="utf-8")
