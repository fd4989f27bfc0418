"""Lists what a tree offers to programs, one item a line.

To add a release to `released.txt`, run `python -m tests.compat.surface` with the extras.
"""

import importlib
import inspect
import pkgutil
from enum import Enum, EnumType
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace

import typer

PACKAGES = ("backends", "gallery", "orchestrator")


def parameters_of(function):
    """Names, kinds, and which have a default."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature(
        [
            p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else 0)
            for p in parameters
        ]
    )


def _callables(name, value):
    try:
        yield name if isinstance(value, EnumType) else f"{name}{parameters_of(value)}"
    except ValueError:  # an exception or a dict, which takes what its built-in base does
        yield name
    for key in vars(value) if inspect.isclass(value) else ():
        member = None if key.startswith("_") else getattr(value, key)
        if inspect.isfunction(member) or inspect.ismethod(member):
            yield f"{name}.{key}{parameters_of(member)}"
        elif isinstance(member, (property, cached_property, Enum)):
            yield f"{name}.{key}"


def python_names():
    for package in PACKAGES:
        for found in pkgutil.walk_packages(
            importlib.import_module(package).__path__, f"{package}."
        ):
            if "_pb2" in found.name or found.name.endswith("__main__"):
                continue
            module = importlib.import_module(found.name)
            for name, value in vars(module).items():
                is_own = getattr(value, "__module__", "") == found.name
                is_offered = is_own or name in vars(module).get("__all__", ())
                is_code = inspect.isclass(value) or inspect.isfunction(inspect.unwrap(value))
                if is_offered and is_code and not name.startswith("_"):
                    yield from (f"python {found.name}:{line}" for line in _callables(name, value))


def flags_and_variables(command=None, path="podium"):
    from orchestrator.cli.main import app

    command = command or typer.main.get_command(app)
    yield f"command {path}"
    for parameter in command.params:
        spellings = [*parameter.opts, *parameter.secondary_opts]
        yield from (f"flag {path} {flag}" for flag in spellings if flag.startswith("-"))
        names = parameter.envvar or ()
        for name in [names] if isinstance(names, str) else names:
            yield f"variable {path} {name}"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from flags_and_variables(subcommand, f"{path} {name}")


def bare_variables():
    from orchestrator.cli.flags.variables import BARE_NAMES

    return (f"variable {name}" for name in BARE_NAMES)


def routes():
    from fastapi.routing import iter_route_contexts

    from orchestrator.api.app import create_app
    from orchestrator.api.settings import HttpSettings

    app = create_app(SimpleNamespace(gallery=object(), library=object()), HttpSettings())
    for route in iter_route_contexts(app.routes):
        yield from (f"route {method} {route.path}" for method in route.methods or ["ANY"])


def yaml_keys():
    from orchestrator.config.schema.model import ModelConfig

    schema = ModelConfig.model_json_schema()

    def keys(node, path):
        if "$ref" in node:
            yield from keys(schema["$defs"][node["$ref"].rpartition("/")[2]], path)
        for inner in [*node.get("anyOf", ()), *filter(None, [node.get("items")])]:
            yield from keys(inner, path)
        for key, inner in node.get("properties", {}).items():
            yield f"yaml {path}{key}"
            yield from keys(inner, f"{path}{key}.")

    return keys(schema, "")


def proto_fields():
    from backends.protocol import localai_pb2, worker_pb2

    def describe(messages, enums):
        for enum in enums:
            yield from (f"proto {enum.full_name}.{one.name} = {one.number}" for one in enum.values)
        for message in messages:
            for field in message.fields:
                kind = getattr(field.message_type or field.enum_type, "full_name", field.type)
                repeated = " repeated" if field.is_repeated else ""
                yield f"proto {field.full_name} = {field.number}{repeated} type {kind}"
            yield from describe(message.nested_types, message.enum_types)

    for file in (worker_pb2.DESCRIPTOR, localai_pb2.DESCRIPTOR):
        yield from describe(file.message_types_by_name.values(), file.enum_types_by_name.values())
        for service in file.services_by_name.values():
            for call in service.methods:
                takes = "stream " * call.client_streaming + call.input_type.name
                gives = "stream " * call.server_streaming + call.output_type.name
                yield f"proto {call.full_name}({takes}) returns {gives}"


def outside_python():
    return {*flags_and_variables(), *bare_variables(), *routes(), *yaml_keys(), *proto_fields()}


if __name__ == "__main__":
    file = Path(__file__).with_name("released.txt")
    earlier = file.read_text(encoding="utf-8").splitlines()
    lines = sorted({*earlier, *outside_python(), *python_names()})
    file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
