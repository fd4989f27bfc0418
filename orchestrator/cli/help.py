"""Corrects Typer's `--help`, which shows a switch as taking a `<bool>` and doubles brackets."""

from typing import Any

from typer.core import TyperCommand, TyperGroup


class HelpCommand(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_switches(super().get_params(ctx))

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [param for param in self.params if param.param_type_name == "argument"]
        return ["[OPTIONS]", *map(argument_usage, arguments)]


class HelpGroup(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_switches(super().get_params(ctx))


def argument_usage(argument: Any) -> str:
    name = argument.name.upper()
    return str(argument.metavar or (name if argument.required else f"[{name}]"))


def _with_bare_switches(params: list[Any]) -> list[Any]:
    for param in params:
        if getattr(param, "is_flag", False):
            param.metavar = ""
    return params
