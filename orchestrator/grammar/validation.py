"""Checks a finished document against the rules of its schema that no grammar could enforce."""

import json

from orchestrator.formats.schemas import Schema


def first_violation(schema: Schema, document: str) -> str:
    """Such as "uniqueItems at $.tags", or "". A schema can make this slow, so it needs a limit."""
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for
    from referencing import Registry

    try:
        # The empty registry keeps it from fetching a `$ref`.
        validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
        error = next(validator.iter_errors(json.loads(document)), None)
    except Exception:  # a schema that only llguidance can read raises nearly anything
        return ""
    return f"{error.validator or 'false'} at {error.json_path[:200]}" if error else ""
