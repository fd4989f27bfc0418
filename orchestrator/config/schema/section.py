"""The base class of every mapping in a model's YAML."""

from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

KeyPath = tuple[str, ...]


def key(description: str, unset: str = "", default: Any = None) -> Any:
    """A YAML key. `unset` tells the reader of the docs what applies without it."""
    return Field(default, description=description, json_schema_extra={"unset": unset})


class Section(BaseModel):
    """One mapping of the YAML. A key that is left empty counts as absent."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {
            name: value
            for name, value in data.items()
            if value is not None and (value != "" or name == "join_chat_messages_by_character")
        }


def sections_in(section: type[Section], at: KeyPath = ()) -> dict[KeyPath, type[Section]]:
    """It and every mapping below it, by their keys. A list's items go by the list's key."""
    found = {at: section}
    for name, field in section.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                found |= sections_in(kind, (*at, name))
    return found
