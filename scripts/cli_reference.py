"""Rewrite docs/reference/cli.md from the commands: `python -m scripts.cli_reference`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from orchestrator.cli.flags.variables import BARE_NAMES
from orchestrator.cli.help import argument_usage
from orchestrator.cli.main import app
from scripts.generated import table, with_generated

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "cli.md"

Command = Any  # Typer's classes for these two change between its releases
Flag = Any


def commands_of(group: Command, prefix: str) -> Iterator[tuple[str, Command]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands_of(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def flags_of(command: Command, *, hidden: bool = False) -> list[Flag]:
    return [p for p in command.params if p.param_type_name == "option" and p.hidden == hidden]


def code(texts: list[str]) -> str:
    return ", ".join(f"`{text}`" for text in texts)


def synopsis(flag: Flag) -> str:
    value = "" if flag.is_flag else f" {flag.metavar or 'VALUE'}"
    return code([name + value for name in flag.opts + flag.secondary_opts])


def default(flag: Flag) -> str:
    if isinstance(flag.show_default, str):
        return flag.show_default
    if flag.is_flag:
        return "on" if flag.default else "off"
    if flag.default in (None, ""):
        return ""
    return f"`{flag.default:g}s`" if flag.metavar == "DURATION" else f"`{flag.default}`"


def variables(flag: Flag) -> str:
    """Those with LOCALAI_ in place of PODIUM_ go without saying."""
    names = [name for name in flag.envvar or () if name.startswith("PODIUM_")]
    bare = [name.removeprefix("PODIUM_") for name in names]
    return code(names + [name for name in bare if name in BARE_NAMES])


def row(flag: Flag) -> tuple[str, ...]:
    return synopsis(flag), flag.help, default(flag), variables(flag)


def describe(name: str, command: Command, of_run: set[tuple[str, ...]]) -> Iterator[str]:
    arguments = [param for param in command.params if param.param_type_name == "argument"]
    yield f"## {name}"
    yield f"```text\n{' '.join([name, *map(argument_usage, arguments)])}\n```"
    yield command.help
    if explained := [f"- `{argument_usage(one)}`: {one.help}" for one in arguments if one.help]:
        yield "\n".join(explained)
    panels: dict[str | None, list[tuple[str, ...]]] = {}
    for flag in flags_of(command):
        if row(flag) not in of_run:
            panels.setdefault(flag.rich_help_panel, []).append(row(flag))
    for panel, rows in panels.items():
        if panel:
            yield f"### {panel}"
        yield table(["Flag", "Meaning", "Default", "Variables"], rows)
    if shared := [flag.opts[0] for flag in flags_of(command) if row(flag) in of_run]:
        yield f"It takes {code(shared)} as [`podium run`](#podium-run) does."
    if ignored := flags_of(command, hidden=True):
        yield "### LocalAI's flags that are ignored"
        yield "These are accepted, so that an existing setup starts. Each gives one warning."
        rows = [(synopsis(flag), flag.help, variables(flag)) for flag in ignored]
        yield table(["Flag", "Why", "Variables"], rows)


def updated(page: str) -> str:
    commands = dict(commands_of(typer.main.get_command(app), "podium"))
    of_run = set(map(row, flags_of(commands["podium run"])))
    contents = [
        (f"[`{name}`](#{name.replace(' ', '-')})", command.help)
        for name, command in commands.items()
    ]
    paragraphs = ["## Commands", table(["Command", "What it does"], contents)]
    for name, command in commands.items():
        paragraphs += describe(name, command, set() if name == "podium run" else of_run)
    return with_generated(page, "cli_reference.py", paragraphs)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
