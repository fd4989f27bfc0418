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
            flat += inspect.signature(groups[name]).parameters.values()
        else:
            flat.append(parameter)

    @functools.wraps(command)
    def regrouped(**values: Any) -> None:
        for name, kind in groups.items():
            values[name] = kind(*(values.pop(field.name) for field in dataclasses.fields(kind)))
        command(**values)

    regrouped.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    regrouped.__dict__["__signature__"] = inspect.Signature(
        [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in flat]
    )
    return regrouped
