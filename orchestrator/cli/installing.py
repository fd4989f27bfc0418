"""Makes a model that was named on the command line servable, installing it if need be."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from backends.machine import total_memory
from backends.registry import BackendEntry, find_backend
from gallery.errors import GalleryError
from gallery.progress import OnProgress, Progress
from gallery.transfer.trust import OPERATOR
from gallery.uris import is_uri
from orchestrator.cli.output import fail, note
from orchestrator.cli.systemd import notifier
from orchestrator.errors import PodiumError, UnknownModel

if TYPE_CHECKING:  # slow to import, and each command needs only some
    from gallery.install.installer import Installer
    from gallery.install.plan import InstallOptions
    from gallery.ollama.store import OllamaStore
    from gallery.sources.galleries import Galleries
    from orchestrator.config.catalog import Catalog
    from orchestrator.service.models.gallery import InstallRequest

log = logging.getLogger("podium")

STATUS_SECONDS = 2


@contextmanager
def failing_on_gallery_errors() -> Iterator[None]:
    try:
        yield
    except GalleryError as error:
        fail(error)


def open_galleries(text: str) -> "Galleries":
    from gallery.sources.galleries import Galleries

    with failing_on_gallery_errors():
        return Galleries.parse(text)


def what_is_missing(backend: str, external: Sequence[BackendEntry] = ()) -> str:
    """For a model of that backend to run here."""
    if not backend:
        return ""
    if (known := find_backend(backend, external)) is None:
        return f"backend {backend}"
    return f"podium[{known.extra}]" if known.extra and known.missing_modules() else ""


def make_installer(
    folder: Path,
    galleries: "Galleries | None" = None,
    external: Sequence[BackendEntry] = (),
    stores: Sequence["OllamaStore"] = (),
) -> "Installer":
    from gallery.install.installer import Installer

    memory_bytes = total_memory()
    has_backend = partial(find_backend, external=external)
    needs = partial(what_is_missing, external=external)
    galleries = galleries or open_galleries("")
    return Installer(folder, galleries, has_backend, memory_bytes, stores, needs=needs)


def files_among(names: Sequence[str]) -> dict[str, Path]:
    """`Path.is_file` would raise in a current folder that is closed to us, as after `sudo -u`."""
    return {name: Path(name) for name in names if os.path.isfile(name)}  # noqa: PTH113


def checkpoints_among(names: Sequence[str]) -> dict[str, Path]:
    """The names that are paths of checkpoints' folders. A path such as `.` gets its own name."""
    paths = {name: Path(os.path.normpath(Path(name).absolute())) for name in names}
    return {name: path for name, path in paths.items() if os.path.isfile(path / "config.json")}  # noqa: PTH113


def catalog_with(
    names: Sequence[str],
    folder: Path,
    installer: Callable[[], "Installer"] | None = None,
    config_file: Path | None = None,
    stores: Sequence["OllamaStore"] = (),
    attached: Sequence[BackendEntry] = (),
) -> tuple["Catalog", list[str]]:
    """The catalog, and the name in it of each model, file or thing to install that was named."""
    from orchestrator.config.catalog import Catalog

    paths = files_among([name for name in names if not is_uri(name)])
    files = {name: path for name, path in paths.items() if path.suffix not in (".yaml", ".yml")}
    files |= checkpoints_among(names)
    catalog = Catalog(folder, list(files.values()), config_file, stores, attached)
    served = []
    for name in names:
        if name in paths and (own := _defined_by(paths[name], catalog)):
            served += own
            continue
        try:
            served.append(catalog.get(files[name].name if name in files else name).name)
        except UnknownModel:
            if name.lower().endswith(".gguf") and not is_uri(name):
                fail(f"There is no file {name}, and no such model in {folder}.")
            served.append(
                install_by_name(name, installer() if installer else make_installer(folder))
            )
            catalog.refresh()
        except PodiumError as error:
            fail(error)
    return catalog, served


def install_by_name(
    reference: str, installer: "Installer", choices: "InstallOptions | None" = None
) -> str:
    from gallery.install.installer import installed_entries

    folder = installer.folder
    with failing_on_gallery_errors():
        if choices is None and (name := installer.installed_as(reference)):
            note(f"{name} is already installed in {folder}.")
            return name
        entry = installer.resolve(reference)
        name = choices.name_for(entry) if choices else entry.name
        is_there = installed_entries([entry], folder).get(entry.source) == name
        if is_there and not (choices and choices.change_the_model):
            note(f"{name} is already installed in {folder}.")
        else:
            note(f"Installing {name} in {folder}")
        with progress_bars() as show:
            return installer.install(entry, show, choices)


def install_modelfile(path: Path, name: str, catalog: "Catalog", installer: "Installer") -> str:
    """Without a name, it is called after its file or its folder."""
    from gallery.ollama.modelfile import default_name, read_modelfile
    from orchestrator.service.models.making import ModelMaker

    maker = ModelMaker(catalog, installer, OPERATOR)
    with failing_on_gallery_errors(), progress_bars() as show:
        return maker.create_from(read_modelfile(path), name or default_name(path), show)


def install_folder(path: Path, name: str, catalog: "Catalog", installer: "Installer") -> str:
    """The model gets a GGUF of its own, and no longer needs the checkpoint."""
    from gallery.ollama.modelfile import default_name
    from orchestrator.service.models.making import ModelMaker

    maker = ModelMaker(catalog, installer, OPERATOR)
    with failing_on_gallery_errors(), progress_bars() as show:
        return maker.import_folder(path, name or default_name(path), show)


def preload_models(orders: list["InstallRequest"], installer: "Installer") -> None:
    """One that fails is skipped, so that a server starts also while its gallery is down."""
    from orchestrator.service.models.gallery import run_install

    for order in orders:
        try:
            with progress_bars() as show:
                run_install(order, installer, OPERATOR, show)
        except GalleryError as error:
            log.warning("A model to preload was skipped. %s", error)


@contextmanager
def progress_bars() -> Iterator[OnProgress]:
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[amount]}"),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
    )
    stages: dict[str, progress.TaskID] = {}
    next_status = 0.0

    def show(step: Progress) -> None:
        nonlocal next_status
        if (now := time.monotonic()) >= next_status:  # a service has no terminal for the bars
            next_status = now + STATUS_SECONDS
            notifier.status(f"{step.stage} {_amount(step)}")
        if step.stage not in stages:
            bars.start()
            stages[step.stage] = bars.add_task(step.stage, amount="")
        total = step.total or None  # no known end
        bars.update(stages[step.stage], completed=step.done, total=total, amount=_amount(step))

    try:
        yield show
    finally:
        if stages:
            bars.stop()


def _defined_by(config: Path, catalog: "Catalog") -> list[str]:
    return [model.name for model in catalog.models() if model.file and model.file.samefile(config)]


def _amount(step: Progress) -> str:
    if step.unit != "bytes":
        return f"{step.done}/{step.total} {step.unit}"
    if step.total:
        return f"{step.done / 1e6:,.0f}/{step.total / 1e6:,.0f} MB"
    return f"{step.done / 1e6:,.0f} MB" if step.done else ""
