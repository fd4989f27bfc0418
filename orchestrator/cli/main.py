"""The commands, by name."""

import atexit
import gc
from importlib.metadata import version
from typing import Annotated, Any

import typer

from orchestrator.cli.commands import engine, models
from orchestrator.cli.commands.chat import chat
from orchestrator.cli.commands.doctor import doctor
from orchestrator.cli.commands.explain import explain
from orchestrator.cli.commands.launch import launch
from orchestrator.cli.commands.ps import ps
from orchestrator.cli.commands.run import run
from orchestrator.cli.commands.stop import cancel, stop
from orchestrator.cli.commands.worker import worker
from orchestrator.cli.encoding import use_utf8
from orchestrator.cli.flags.variables import read_env_files
from orchestrator.cli.help import HelpCommand, HelpGroup


class _Utf8App(typer.Typer):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        use_utf8()  # the callback would be too late for --help and usage errors
        return super().__call__(*args, **kwargs)


app = _Utf8App(
    cls=HelpGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for command in (run, chat, launch, ps, cancel, stop, explain, doctor, worker):
    app.command(cls=HelpCommand)(command)
app.add_typer(models.app, name="models")
app.add_typer(engine.app, name="engine")


def _print_version(asked: bool) -> None:
    if asked:
        print(version("podium"))
        raise typer.Exit


@app.callback()
def podium(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A self-hosted model server that never spoils the answer."""
    # Or the exit searches all that was imported for garbage: a fifth of a short command's time.
    atexit.register(gc.freeze)
    read_env_files()
