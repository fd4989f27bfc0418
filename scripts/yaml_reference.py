"""Rewrite docs/reference/yaml.md from ModelConfig: `python -m scripts.yaml_reference`."""

from pathlib import Path
from typing import Any

from orchestrator.config.schema.model import SECTIONS
from orchestrator.config.schema.section import KeyPath
from scripts.generated import table, with_generated

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "yaml.md"

TYPE_NAMES = {"boolean": "boolean", "integer": "integer", "number": "number", "string": "text"}


def describe_type(schema: dict[str, Any]) -> str:
    schema = schema | schema.get("anyOf", [{}])[0]  # the other choice is null
    if "enum" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"])
    if "$ref" in schema:
        return "mappings"
    if schema["type"] == "array":
        return f"list of {describe_type(schema['items']).replace('number', 'numbers')}"
    return TYPE_NAMES.get(schema["type"], "mapping")


def section(at: KeyPath) -> str:
    title = f"Keys under `{'.'.join(at)}`" if at else "Top-level keys"
    rows = [
        (f"`{key}`", describe_type(schema), str(schema["unset"]), schema["description"])
        for key, schema in SECTIONS[at].model_json_schema()["properties"].items()
        if "$ref" not in schema
    ]
    return f"## {title}\n\n{table(['Key', 'Type', 'If unset', 'Meaning'], rows)}"


def updated(page: str) -> str:
    return with_generated(page, "yaml_reference.py", map(section, SECTIONS))


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
