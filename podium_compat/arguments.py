"""Lets functions and methods take arguments, and dataclasses give fields, by their old names."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any


def with_old_arguments(target: Any, new_names: Mapping[str, str]) -> Any:
    if not isinstance(target, type):
        return _adapted(target, new_names)
    methods = {
        name: _adapted(method, new_names)
        for name, method in inspect.getmembers(target, inspect.isfunction)
        if inspect.signature(method).parameters.keys() & new_names.values()
    }
    fields = getattr(target, "__dataclass_fields__", ())
    forwarded = {old: _forwarded(new) for old, new in new_names.items() if new in fields}
    return type(target.__name__, (target,), {**methods, **forwarded})


def _forwarded(field: str) -> property:
    return property(
        lambda self: getattr(self, field), lambda self, value: setattr(self, field, value)
    )


def _adapted(function: Callable[..., Any], new_names: Mapping[str, str]) -> Callable[..., Any]:
    @wraps(function)
    def adapter(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **{new_names.get(key, key): value for key, value in kwargs.items()})

    old_names, signature = {new: old for old, new in new_names.items()}, inspect.signature(function)
    parameters = [
        p.replace(name=old_names.get(name, name)) for name, p in signature.parameters.items()
    ]
    vars(adapter)["__signature__"] = signature.replace(parameters=parameters)
    return adapter
