"""`podium engine`."""

from typing import Annotated

import typer

from backends.llama_build.choices import GpuChoice
from backends.llama_build.errors import BuildError
from orchestrator.cli.flags.common import flag
from orchestrator.cli.help import HelpCommand, HelpGroup
from orchestrator.cli.output import fail, printable

app = typer.Typer(
    cls=HelpGroup, no_args_is_help=True, help="Check llama.cpp, or compile it for your GPU."
)


@app.command(cls=HelpCommand)
def build(
    gpu: Annotated[
        GpuChoice,
        flag("gpu", "What to build for: cuda, rocm, vulkan, none, or auto.", metavar="KIND"),
    ] = GpuChoice.AUTO,
) -> None:
    """Compile llama.cpp for this machine, and replace the installed build."""
    from backends.llama_build.steps import rebuild

    try:
        rebuild(gpu)
    except BuildError as error:
        fail(error)
    show()


@app.command(cls=HelpCommand)
def show() -> None:
    """Say what llama.cpp was built for, and which GPUs it finds."""
    from backends.llama_build.steps import describe_installed

    try:
        print(*map(printable, describe_installed()), sep="\n")
    except BuildError as error:
        fail(error)
