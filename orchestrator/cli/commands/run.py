"""`podium run`."""

import contextlib
import logging
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.flags.access import AccessFlags, ProxyFlags
from orchestrator.cli.flags.backends import BackendFlags
from orchestrator.cli.flags.cluster import ClusterFlags
from orchestrator.cli.flags.common import (
    DEFAULT_ADDRESS,
    DEFAULT_MODELS_PATH,
    Address,
    AddressText,
    ModelsConfigFile,
    ModelsPath,
    flag,
    parse_address,
)
from orchestrator.cli.flags.gallery import GalleryFlags
from orchestrator.cli.flags.groups import with_flag_groups
from orchestrator.cli.flags.http import HttpFlags, LimitFlags
from orchestrator.cli.flags.ignored import IgnoredFlags, warn_of_ignored
from orchestrator.cli.flags.media import MediaFlags
from orchestrator.cli.flags.ollama import OllamaFlags
from orchestrator.cli.flags.pool import ModelFlags, PoolFlags
from orchestrator.cli.flags.units import listed
from orchestrator.cli.installing import catalog_with, preload_models
from orchestrator.cli.output import fail, start_logging
from orchestrator.cli.systemd import notifier

if TYPE_CHECKING:
    from orchestrator.config.catalog import Catalog

log = logging.getLogger("podium")

NAMES_SHOWN = 10


class LogLevel(StrEnum):
    ERROR = "error"
    WARN = "warn"
    INFO = "info"
    DEBUG = "debug"
    TRACE = "trace"  # LocalAI's; it shows no more than debug

    @property
    def number(self) -> int:
        return logging.getLevelNamesMapping().get(self.name, logging.DEBUG)


@with_flag_groups
def run(
    *,
    context: typer.Context,
    models: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MODEL]...", help="Gallery models to install, GGUF files or folders."
        ),
    ] = None,
    wished_for: Annotated[
        list[str] | None,
        flag(
            "models", "More models to install and serve, skipping any that fails.", metavar="NAMES"
        ),
    ] = None,
    models_path: ModelsPath = DEFAULT_MODELS_PATH,
    models_config_file: ModelsConfigFile = None,
    address: AddressText = DEFAULT_ADDRESS,
    debug: Annotated[
        bool, flag("debug", "Log configs, prompts, backends tried and the workers' output.")
    ] = False,
    log_level: Annotated[
        LogLevel,
        flag("log-level", "How much to log. `debug` is the same as --debug.", case_sensitive=False),
    ] = LogLevel.INFO,
    model_flags: ModelFlags,
    pool_flags: PoolFlags,
    cluster_flags: ClusterFlags,
    gallery_flags: GalleryFlags,
    backend_flags: BackendFlags,
    http_flags: HttpFlags,
    access_flags: AccessFlags,
    proxy_flags: ProxyFlags,
    limit_flags: LimitFlags,
    media_flags: MediaFlags = MediaFlags(),  # noqa: B008  (it is frozen)
    ollama_flags: OllamaFlags = OllamaFlags(),  # noqa: B008
    ignored_flags: IgnoredFlags,
) -> None:
    """Install what is named, and serve the models folder."""
    from orchestrator.cli.serving import listen, make_server

    start_logging(logging.DEBUG if debug else log_level.number)
    notifier.attach()
    warn_of_ignored(ignored_flags, context)
    wanted = parse_address(address)
    source = getattr(context.get_parameter_source("address"), "name", "")
    if source == "DEFAULT" and address == DEFAULT_ADDRESS:
        wanted = ollama_flags.address() or wanted
    policy = pool_flags.policy(ollama_flags.idle_seconds())
    _check_reachable(models_path)
    stores = ollama_flags.stores(models_path)
    proxy = proxy_flags.proxy()
    access = access_flags.access(wanted, proxy, ollama_flags.origins(), ollama_flags.hosts())
    external = backend_flags.backends(models_path)
    defaults = ollama_flags.with_context(model_flags.defaults(external))
    gallery = gallery_flags.settings(models_path, external, models_config_file, stores)
    media = media_flags.settings(gallery.trust)
    settings = http_flags.settings(access, proxy, limit_flags.limits(media.base64_megabytes))
    if orders := gallery_flags.orders():
        preload_models(orders, gallery.make_installer())

    def catalog_of(names: list[str]) -> "Catalog":
        installer = gallery.make_installer
        return catalog_with(names, models_path, installer, models_config_file, stores, external)[0]

    extra = [name for name in listed(wished_for) if _can_serve(name, catalog_of)]
    catalog = catalog_of([*(models or []), *extra])
    server = make_server(
        catalog,
        defaults,
        settings,
        policy,
        preload=listed(pool_flags.load_to_memory),
        gallery=None if gallery_flags.disable_gallery_endpoint else gallery,
        remote=cluster_flags.connect(),
        media=media,
    )
    listener = listen(wanted)
    names = [model.name for model in catalog.models()]
    for store in stores:
        count = sum(path.is_relative_to(store.root) for path in catalog.stored.values())
        log.info("Ollama's store, %s, has %d models.", store.root, count)
    if names:
        more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
        log.info("Models: %s%s", ", ".join(names[:NAMES_SHOWN]), more)
    else:
        log.info("%s has no models yet. `podium models list` shows some to install.", models_path)
    if settings.access.api_keys:  # it may come from a variable that was set for another program
        log.info("Clients need a key, as --api-keys or a variable such as API_KEY is set.")
    log.info("Listening on %s", Address(wanted.host, listener.getsockname()[1]).url)
    with contextlib.suppress(KeyboardInterrupt):
        server.run([listener])


def _check_reachable(folder: Path) -> None:
    try:
        with contextlib.suppress(FileNotFoundError):  # the first install makes it
            folder.stat()
    except OSError as error:
        fail(f"Cannot use {folder}: {error.strerror}. Name another folder with --models-path.")


def _can_serve(name: str, catalog_of: Callable[[list[str]], "Catalog"]) -> bool:
    try:
        catalog_of([name])
    except typer.Exit:  # it has said why
        log.warning("%r, of --models or its variable, was skipped.", name)
        return False
    return True
