"""Lets a command take a dataclass of flags as one parameter. Typer only knows flat signatures."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    flat: list[inspect.Parameter] = []
    groups: dict[str, Any] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(kind := parameter.annotation):
            groups[name] = kind
            fields = inspect.signature(groups[name]).parameters.values()
            flat += [field.replace(kind=field.KEYWORD_ONLY) for field in fields]
        else:
            flat.append(parameter)

    @functools.wraps(command)
    def regrouped(*arguments: Any, **values: Any) -> None:
        for name, kind in groups.items():
            given = [field.name for field in dataclasses.fields(kind) if field.name in values]
            values[name] = kind(**{key: values.pop(key) for key in given})
        command(*arguments, **values)

    regrouped.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    regrouped.__dict__["__signature__"] = inspect.Signature(flat)
    return regrouped
