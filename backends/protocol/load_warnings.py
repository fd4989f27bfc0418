"""Puts a load's warnings into ModelFacts, each with the YAML key that it is about."""

from collections.abc import Iterable
from typing import Self, TypedDict

from backends.protocol import worker_pb2 as pb


class OptionWarning(str):
    """A warning about one YAML key. It is a string, so that it can be listed with plain ones."""

    key: str

    def __new__(cls, key: str, message: str) -> Self:
        warning = super().__new__(cls, message)
        warning.key = key
        return warning


class WarningFields(TypedDict):
    warnings: list[str]
    warning_keys: dict[str, str]


def warning_fields(warnings: Iterable[str]) -> WarningFields:
    """Keyword arguments for ModelFacts."""
    messages = list(warnings)
    keys = {str(one): one.key for one in messages if isinstance(one, OptionWarning)}
    return {"warnings": messages, "warning_keys": keys}


def add_warning(facts: pb.ModelFacts, key: str, message: str) -> None:
    facts.warnings.append(message)
    facts.warning_keys[message] = key
