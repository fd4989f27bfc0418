"""The flags that attach LocalAI's backends."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

from backends.registry import BackendEntry, backend_named, external_backend
from orchestrator.cli.flags.common import flag
from orchestrator.cli.flags.units import listed
from orchestrator.cli.output import fail

NAME = re.compile(r"[\w-]+", re.ASCII)
HOST_AND_PORT = re.compile(r"[^/]+:\d{1,5}")

_flag = partial(flag, rich_help_panel="LocalAI's backends")


@dataclass(frozen=True)
class BackendFlags:
    external_grpc_backends: Annotated[
        list[str] | None,
        _flag(
            "external-grpc-backends",
            "Backends to attach, each as NAME:HOST:PORT or NAME:/path/run.sh.",
            metavar="LIST",
        ),
    ] = None
    backends_path: Annotated[
        Path, _flag("backends-path", "The folder in which LocalAI installed its backends.")
    ] = Path("backends")

    def backends(self, models_path: Path) -> tuple[BackendEntry, ...]:
        named = [_attach(text, models_path) for text in listed(self.external_grpc_backends)]
        return (*named, *_installed(self.backends_path, models_path))


def _attach(text: str, models_path: Path) -> BackendEntry:
    name, _, target = text.partition(":")
    if is_program := os.path.isfile(target):  # noqa: PTH113  (Path's may raise)
        target = str(Path(target).absolute())
    if not (NAME.fullmatch(name) and (is_program or HOST_AND_PORT.fullmatch(target))):
        fail(
            f"--external-grpc-backends cannot hold {text!r}. Give NAME:HOST:PORT, or NAME: and the "
            "path of a program that exists."
        )
    return external_backend(name, target, models_path)


def _installed(folder: Path, models_path: Path) -> Iterator[BackendEntry]:
    """They run only for a YAML that names them, and never in place of one of Podium's own."""
    if not os.access(folder, os.X_OK):  # such as in the current folder of `sudo -u`
        return
    for program in sorted(folder.absolute().glob("*/run.sh")):
        for name in dict.fromkeys(filter(None, [program.parent.name, _alias(program.parent)])):
            if backend_named(name) is None:
                yield replace(external_backend(name, str(program), models_path), tries_any=False)


def _alias(folder: Path) -> str:
    if not (metadata := folder / "metadata.json").exists():
        return ""
    try:
        return str(json.loads(metadata.read_bytes()).get("alias") or "")
    except (OSError, ValueError, AttributeError) as error:
        fail(f"{metadata} cannot be read: {error}. Correct it, or remove it.")
