"""The flags of `podium run` that concern galleries, and what to install before it serves."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from backends.registry import BackendEntry
from gallery.errors import GalleryError, explaining_file_errors
from gallery.transfer.trust import TrustPolicy
from gallery.yaml_reader import YamlError, load_yaml, read_yaml, resolve
from orchestrator.cli.flags.common import flag
from orchestrator.cli.flags.units import listed
from orchestrator.cli.installing import (
    make_installer,
    open_galleries,
    what_is_missing,
)
from orchestrator.cli.output import fail
from orchestrator.errors import InvalidRequest

if TYPE_CHECKING:
    from gallery.ollama.store import OllamaStore
    from orchestrator.service.models.gallery import GallerySettings, InstallRequest

_flag = partial(flag, rich_help_panel="Galleries")

GalleriesText = Annotated[
    str,
    flag(
        "galleries",
        'More galleries: URLs or paths with commas between, or [{"name": ..., "url": ...}].',
        show_default=False,
    ),
]


def _check_list(text: str) -> None:
    if not text.lstrip().startswith(("[", "- ")):
        raise ValueError


@dataclass(frozen=True)
class GalleryFlags:
    galleries: GalleriesText = ""
    preload_models: Annotated[
        str,
        _flag(
            "preload-models",
            "Models to install at the start, as a JSON list of /models/apply bodies.",
            show_default=False,
            check_bare=_check_list,
        ),
    ] = ""
    preload_models_config: Annotated[
        Path | None,
        _flag(
            "preload-models-config",
            "A YAML file of models to install at the start, listed as for --preload-models.",
            dir_okay=False,
        ),
    ] = None
    allowed_download_hosts: Annotated[
        list[str] | None,
        _flag(
            "allowed-download-hosts",
            "Private hosts that an API request may install models or fetch pictures from.",
            metavar="HOSTS",
        ),
    ] = None
    disable_gallery_endpoint: Annotated[
        bool,
        _flag("disable-gallery-endpoint", "Turn off the routes that install and remove models."),
    ] = False

    def settings(
        self,
        folder: Path,
        external: tuple[BackendEntry, ...],
        config_file: Path | None,
        stores: tuple["OllamaStore", ...] = (),
    ) -> "GallerySettings":
        from orchestrator.service.models.gallery import GallerySettings

        galleries = open_galleries(self.galleries) if self.galleries else None
        return GallerySettings(
            make_installer=partial(make_installer, folder, galleries, external, stores),
            needs=partial(what_is_missing, external=external),
            trust=TrustPolicy(hosts=listed(self.allowed_download_hosts)),
            config_file=config_file,
        )

    def orders(self) -> list["InstallRequest"]:
        try:
            with explaining_file_errors(self.preload_models_config or Path()):
                file = self.preload_models_config
                in_file = read_yaml(file).data if file else None
            given = load_yaml(self.preload_models, "--preload-models").data
        except (GalleryError, YamlError) as error:
            fail(error)
        return [*_orders(given, "--preload-models"), *_orders(in_file, str(file))]


def _orders(data: object, origin: str) -> list["InstallRequest"]:
    from orchestrator.api.http.bodies import validated
    from orchestrator.api.localai.gallery import ApplyBody

    bodies = resolve(data) or []
    if not (isinstance(bodies, list) and all(isinstance(body, dict) for body in bodies)):
        fail(f'{origin} must be a list such as [{{"id": "smollm2-360m"}}].')
    try:
        return [validated(ApplyBody, body).to_order() for body in bodies]
    except InvalidRequest as error:
        fail(f"{origin}: {error}")
