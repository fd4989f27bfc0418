"""A flag's variables: PODIUM_NAME, then LOCALAI_NAME, then the bare NAME where LocalAI reads it."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import typer
from dotenv import dotenv_values

from orchestrator.cli.output import note

BARE_NAMES = frozenset(
    """
    ADDRESS API_KEY AUDIO_PATH AUTOLOAD_GALLERIES BACKEND_ASSETS_PATH BACKENDS_PATH CONFIG_FILE
    CONFIG_PATH CONTEXT_SIZE CORS CORS_ALLOW_ORIGINS DEBUG DISABLE_GALLERY_ENDPOINT
    DISABLE_METRICS_ENDPOINT DISABLE_WEBUI EXTERNAL_GRPC_BACKENDS F16 GALLERIES
    GENERATED_CONTENT_PATH IMAGE_PATH LOAD_TO_MEMORY MAX_ACTIVE_BACKENDS MODELS MODELS_PATH
    PARALLEL_REQUESTS PRELOAD_MODELS PRELOAD_MODELS_CONFIG SINGLE_ACTIVE_BACKEND THREADS
    UPLOAD_LIMIT WATCHDOG_BUSY WATCHDOG_BUSY_TIMEOUT WATCHDOG_IDLE WATCHDOG_IDLE_TIMEOUT
    """.split()  # noqa: SIM905
)
ENV_FILES = (".env", "localai.env")


def read_env_files() -> None:
    """They never beat the environment. A .env serves other programs too, so only ours is taken."""
    for file in ENV_FILES:
        try:
            values = dotenv_values(file)
        except (OSError, UnicodeError) as error:
            note(f"podium: {file} was skipped: {error}")
            continue
        for name, value in values.items():
            if value and (name in BARE_NAMES or name.startswith(("PODIUM_", "LOCALAI_", "HF_"))):
                os.environ.setdefault(name, value)


@dataclass(frozen=True)
class EnvVars:
    names: tuple[str, ...]
    check_bare: Callable[[str], object]  # raises ValueError for what only looks right

    @property
    def prefixed(self) -> list[str]:
        return [f"{maker}_{name}" for maker in ("PODIUM", "LOCALAI") for name in self.names]

    def settle(self, context: typer.Context, param: typer.CallbackParam, value: Any) -> Any:
        """The flag's value, once Typer has looked at the command line and the prefixed names."""
        source = getattr(context.get_parameter_source(param.name or ""), "name", "")
        if source == "ENVIRONMENT" and param.multiple:
            # Typer has split it at spaces, which would make two short keys of one long one.
            return _convert(param.resolve_envvar_value(context) or "", context, param)
        if source != "DEFAULT":
            return value
        for name in self.names:
            if name in BARE_NAMES and (text := os.environ.get(name)):
                try:
                    self.check_bare(text)
                    return _convert(text, context, param)
                except (typer.BadParameter, ValueError):
                    # The value stays out of the log, as it may be that program's secret.
                    note(
                        f"podium: The variable {name} was skipped: its value does not suit "
                        f"{param.opts[0]}, so it seems meant for another program."
                    )
        return value


def _convert(text: str, context: typer.Context, param: typer.CallbackParam) -> Any:
    plain = copy.copy(param)
    plain.callback = None  # it is our caller
    return plain.process_value(context, [text] if param.multiple else text)
