"""LocalAI's settings that do nothing here. A compose file that has them still starts."""

import logging
import os
from dataclasses import asdict, dataclass
from functools import partial
from typing import Annotated

import typer

from orchestrator.cli.flags.common import flag

log = logging.getLogger("podium")

_ignored = partial(flag, hidden=True)

HANGS = "A worker that makes no progress is always replaced: see --hang-timeout."
NO_FOLDER = "Podium has no such folder."


@dataclass(frozen=True)
class IgnoredFlags:
    """Each one's help says why."""

    autoload_galleries: Annotated[
        bool, _ignored("autoload-galleries", "A request never installs a model.")
    ] = False
    parallel_requests: Annotated[
        bool, _ignored("parallel-requests", "Requests always run in parallel.")
    ] = False
    enable_watchdog_busy: Annotated[
        bool, _ignored("enable-watchdog-busy", HANGS, also="WATCHDOG_BUSY")
    ] = False
    watchdog_busy_timeout: Annotated[str, _ignored("watchdog-busy-timeout", HANGS)] = ""
    generated_content_path: Annotated[str, _ignored("generated-content-path", NO_FOLDER)] = ""
    image_path: Annotated[str, _ignored("image-path", NO_FOLDER)] = ""
    audio_path: Annotated[str, _ignored("audio-path", NO_FOLDER)] = ""
    upload_path: Annotated[str, _ignored("upload-path", NO_FOLDER)] = ""
    config_path: Annotated[str, _ignored("config-path", NO_FOLDER)] = ""
    data_path: Annotated[str, _ignored("data-path", NO_FOLDER)] = ""
    localai_config_dir: Annotated[
        str, _ignored("localai-config-dir", "Give keys with --api-keys.", also="CONFIG_DIR")
    ] = ""
    backend_assets_path: Annotated[str, _ignored("backend-assets-path", NO_FOLDER)] = ""


def warn_of_ignored(flags: IgnoredFlags, context: typer.Context) -> None:
    given = asdict(flags)
    known = {"LOCALAI_GRPC_AUTH_TOKEN"}  # attached backends get it
    for param in context.command.params:
        known.update(param.envvar or ())
        if given.get(param.name or ""):
            log.warning("%s, or its variable, is ignored. %s", param.opts[0], vars(param)["help"])
    for name in sorted(os.environ.keys() - known):
        if name.startswith("LOCALAI_"):
            log.warning("%s is ignored. Podium has no such setting.", name)
