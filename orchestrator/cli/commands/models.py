"""`podium models`."""

import gc
import logging
import shlex
import shutil
import sys
from collections.abc import Sequence, Set
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gallery.errors import explaining_file_errors
from orchestrator.cli.flags.backends import BackendFlags
from orchestrator.cli.flags.common import DEFAULT_MODELS_PATH, ModelsConfigFile, ModelsPath
from orchestrator.cli.flags.gallery import GalleriesText
from orchestrator.cli.flags.groups import with_flag_groups
from orchestrator.cli.flags.ollama import OllamaFlags
from orchestrator.cli.flags.pool import ModelFlags
from orchestrator.cli.help import HelpCommand, HelpGroup
from orchestrator.cli.installing import (
    checkpoints_among,
    failing_on_gallery_errors,
    install_by_name,
    install_folder,
    install_modelfile,
    make_installer,
    open_galleries,
    progress_bars,
)
from orchestrator.cli.output import fail, note, printable, start_logging

if TYPE_CHECKING:
    from gallery.install.installer import Installer
    from gallery.install.plan import InstallPlan
    from gallery.sources.entry import Entry
    from gallery.store.unfinished import UnfinishedInstall
    from orchestrator.pool.worker.load_options import LoadDefaults
    from orchestrator.service.doctor.forecast import MemoryForecast

app = typer.Typer(cls=HelpGroup, no_args_is_help=True)

Names = Annotated[list[str], typer.Argument(metavar="MODEL...", show_default=False)]
Variant = Annotated[str, typer.Option(help="Which build of a gallery's model.", show_default=False)]

MAX_NAME_COLUMNS = 48
NO_OLLAMA = OllamaFlags()


@app.callback()
def models(context: typer.Context) -> None:
    """Find, install and remove models."""
    start_logging(logging.WARNING)
    if context.invoked_subcommand in ("list", "search"):
        gc.disable()  # they end at once, and collecting doubles the time to read a large index


@app.command("list", cls=HelpCommand)
@with_flag_groups
def list_models(
    *,
    models_path: ModelsPath = DEFAULT_MODELS_PATH,
    models_config_file: ModelsConfigFile = None,
    galleries: GalleriesText = "",
    backend_flags: BackendFlags,
    ollama_flags: OllamaFlags = NO_OLLAMA,
) -> None:
    """Show the models in the folder, and those that can be installed."""
    from gallery.store.record import read_records
    from gallery.store.unfinished import list_unfinished
    from orchestrator.config.catalog import Catalog

    catalog = Catalog(
        models_path, config_file=models_config_file, stores=ollama_flags.stores(models_path)
    )
    installed = {model.name: model for model in catalog.models()}
    rows: list[_Row] = [
        (
            name,
            "in Ollama" if model.manifest else "installed",
            _size_on_disk(model.folder / model.source),
            model.config.description,
        )
        for name, model in installed.items()
    ]
    entries = open_galleries(galleries).entries()
    present = _installed(entries, models_path)
    with failing_on_gallery_errors(), explaining_file_errors(models_path):
        recorded = read_records(models_path)
        rows += [_unfinished_row(one) for one in list_unfinished(models_path)]
    own = installed.keys() - recorded.keys()
    absent = [entry for entry in entries if entry.source not in present and entry.name not in own]
    external = backend_flags.backends(models_path)
    installer = make_installer(models_path, external=external)
    _print_table(rows + _entry_rows(absent, entries, installer, taken=installed.keys()))


@app.command(cls=HelpCommand)
@with_flag_groups
def search(
    *,
    words: Annotated[list[str] | None, typer.Argument(metavar="[WORD]...")] = None,
    models_path: ModelsPath = DEFAULT_MODELS_PATH,
    galleries: GalleriesText = "",
    backend_flags: BackendFlags,
) -> None:
    """Show the gallery's models that have all these words in their name, tags or description."""
    from gallery.sources.galleries import matching

    entries, query = open_galleries(galleries).entries(), " ".join(words or [])
    if not (found := matching(entries, query)):
        fail(f"No model matches {query!r}. Try fewer words, or add an index with --galleries.")
    installer = make_installer(models_path, external=backend_flags.backends(models_path))
    _print_table(_entry_rows(found, entries, installer, _installed(entries, models_path)))


@app.command(cls=HelpCommand)
@with_flag_groups
def show(
    *,
    model: str,
    variant: Variant = "",
    memory: Annotated[
        bool, typer.Option(help="Read the headers of its files, and say whether it fits here.")
    ] = True,
    models_path: ModelsPath = DEFAULT_MODELS_PATH,
    galleries: GalleriesText = "",
    model_flags: ModelFlags,
    backend_flags: BackendFlags,
) -> None:
    """Describe a model: the memory it needs, and the files and YAML that an install would make."""
    from gallery.install.plan import plan_install
    from gallery.uris import without_password

    external = backend_flags.backends(models_path)
    installer = make_installer(models_path, open_galleries(galleries), external)
    with failing_on_gallery_errors():
        entry = installer.resolve(model)
        is_installed = entry.source in _installed(
            [*installer.galleries.entries(), entry], models_path
        )
        entry = installer.choose_build(entry, variant)
        plan = plan_install(entry)
    files = [f"{d.file.filename} from {without_password(d.file.uri)}" for d in plan.downloads]
    files += [f"{artifact.source.repo}/ from the hub" for artifact, _ in plan.artifacts]
    files += [f"{template.name}.tmpl" for template in plan.templates]
    if source := entry.podium_import:
        files.append(f"{plan.model_file}, imported as {source.type} from {source.repository}")
    forecast = _forecast(plan, model_flags.defaults(external)) if memory else None
    facts = {
        "Model": [entry.source],
        "Build": [entry.variant],
        "State": ["installed" if is_installed else _state(installer.needs(plan.backend))],
        "Licence": [entry.license],
        "Size": [_size(entry.size_bytes or (forecast and forecast.download_bytes) or 0)],
        "Memory": [forecast.summary] if forecast else [],
        "Tags": [", ".join(entry.tags)],
        "Link": entry.urls,
        "Variant": [other.model for other in entry.variants],
        "File": files,
    }
    lines = [f"{key:<8} {value}" for key, values in facts.items() for value in values if value]
    parts = ["\n".join(lines), entry.description.strip(), f"# {plan.name}.yaml\n{plan.config_text}"]
    print(printable("\n\n".join(filter(None, parts))), end="")


@app.command(cls=HelpCommand)
@with_flag_groups
def install(
    *,
    names: Names,
    name: Annotated[str, typer.Option(help="Serve it under this name.", show_default=False)] = "",
    variant: Variant = "",
    models_path: ModelsPath = DEFAULT_MODELS_PATH,
    galleries: GalleriesText = "",
    backend_flags: BackendFlags,
    ollama_flags: OllamaFlags = NO_OLLAMA,
) -> None:
    """Add models: by gallery name, owner/repo[:QUANT], hf://, ollama://, URL, folder, Modelfile."""
    from gallery.install.plan import InstallOptions
    from gallery.ollama.modelfile import is_modelfile
    from gallery.uris import is_uri
    from orchestrator.config.catalog import Catalog
    from orchestrator.config.ollama_files import why_refused

    choices = InstallOptions(name=name, variant=variant) if name or variant else None
    if choices and len(names) > 1:
        fail("--name and --variant are for one model. Install the models one at a time.")
    external = backend_flags.backends(models_path)
    stores = ollama_flags.stores(models_path)
    installer = make_installer(models_path, open_galleries(galleries), external, stores)
    importer_log = logging.getLogger("podium.importer")  # it says how it has stored GPTQ weights
    importer_log.setLevel(logging.INFO)
    importer_log.handlers = [logging.StreamHandler()]
    for reference in names:
        if not is_uri(reference) and is_modelfile(path := Path(reference)):
            served = install_modelfile(path, name, Catalog(models_path, stores=stores), installer)
        elif checkpoint := checkpoints_among(names).get(reference):
            served = install_folder(
                checkpoint, name, Catalog(models_path, stores=stores), installer
            )
        else:
            served = install_by_name(reference, installer, choices)
        if refusal := why_refused(served, Catalog(models_path, stores=stores)):
            fail(refusal)
        note(f"`podium run` serves it as {served}.")


@app.command(cls=HelpCommand)
@with_flag_groups
def remove(
    names: Names,
    models_path: ModelsPath = DEFAULT_MODELS_PATH,
    models_config_file: ModelsConfigFile = None,
    ollama_flags: OllamaFlags = NO_OLLAMA,
) -> None:
    """Delete the files that installing these models made."""
    from gallery.store.removal import remove
    from orchestrator.config.catalog import Catalog
    from orchestrator.service.models.library import refuse_stored

    stores = ollama_flags.stores(models_path)
    with failing_on_gallery_errors():
        for name in names:
            if stores:
                refuse_stored(name, Catalog(models_path, (), models_config_file, stores))
            for path in remove(name, models_path, models_config_file):
                note(f"Deleted {path}")


@app.command(cls=HelpCommand)
@with_flag_groups
def resume(
    *,
    names: Names,
    models_path: ModelsPath = DEFAULT_MODELS_PATH,
    galleries: GalleriesText = "",
    backend_flags: BackendFlags,
    ollama_flags: OllamaFlags = NO_OLLAMA,
) -> None:
    """Finish installs that were cancelled or interrupted, as they were asked for."""
    from gallery.store.unfinished import find_unfinished
    from orchestrator.service.models.gallery import InstallRequest, run_install

    external, stores = backend_flags.backends(models_path), ollama_flags.stores(models_path)
    installer = make_installer(models_path, open_galleries(galleries), external, stores)
    for name in names:
        with failing_on_gallery_errors(), progress_bars() as show:
            saved = find_unfinished(name, models_path).to_resume()
            served = run_install(InstallRequest.restored(saved), installer, saved.trust, show)
        note(f"`podium run` serves it as {served}.")


@app.command(cls=HelpCommand)
def discard(names: Names, models_path: ModelsPath = DEFAULT_MODELS_PATH) -> None:
    """Delete what unfinished installs have downloaded."""
    from gallery.store.unfinished import discard, find_unfinished

    with failing_on_gallery_errors():
        for name in names:
            discard(unfinished := find_unfinished(name, models_path))
            note(f"Deleted {unfinished.path}")


_Row = tuple[str, str, str, str | None]


def _installed(entries: Sequence["Entry"], folder: Path) -> Set[str]:
    """The sources of those that are."""
    from gallery.install.installer import installed_entries

    with failing_on_gallery_errors():
        return installed_entries(entries, folder).keys()


def _unfinished_row(install: "UnfinishedInstall") -> _Row:
    name, size = shlex.quote(install.name), _size(install.size_bytes)
    if install.is_running:
        return (
            install.name,
            "installing",
            size,
            install.request.reference if install.request else "",
        )
    resume = "Use its model" if install.is_for_yaml else f"`podium models resume {name}`"
    return install.name, "unfinished", size, f"{resume}, or `podium models discard {name}`."


def _entry_rows(
    shown: Sequence["Entry"],
    every: Sequence["Entry"],
    installer: "Installer",
    installed: Set[str] = frozenset(),
    taken: Set[str] = frozenset(),
) -> list[_Row]:
    """A name that is an earlier gallery's, or is `taken` by a model, is shown as `gallery@name`."""
    from gallery.install.outlook import outlooks

    first = {
        entry.name.lower(): entry.source for entry in reversed(every) if entry.name not in taken
    }
    return [
        (
            entry.name if first.get(entry.name.lower()) == entry.source else entry.source,
            "installed" if entry.source in installed else _state(outlook.needs),
            _size(outlook.size_bytes),
            entry.summary,
        )
        for entry, outlook in zip(shown, outlooks(installer, shown, every), strict=True)
    ]


def _state(needs: str) -> str:
    return f"needs {needs}" if needs else "available"


def _forecast(plan: "InstallPlan", defaults: "LoadDefaults") -> "MemoryForecast":
    import asyncio
    import tempfile

    from orchestrator.config.catalog import Catalog
    from orchestrator.pool.pool import Pool
    from orchestrator.service.doctor.forecast import forecast_memory
    from orchestrator.service.service import Service

    async def run(empty: Path) -> "MemoryForecast":
        service = Service(Catalog(empty), Pool(defaults))
        try:
            return await forecast_memory(plan, service)
        finally:
            await service.close()

    with tempfile.TemporaryDirectory() as empty:
        return asyncio.run(run(Path(empty)))


def _print_table(rows: Sequence[_Row]) -> None:
    """By hand, since rich takes seconds over a large index."""
    table = [("NAME", "STATE", "SIZE", "DESCRIPTION"), *rows]
    cells = [[printable(" ".join((cell or "").split())) for cell in row] for row in table]
    names, states, sizes = (max(len(row[column]) for row in cells) for column in range(3))
    names = min(names, MAX_NAME_COLUMNS)
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for name, state, size, description in cells:
        start = f"{name:<{names}}  {state:<{states}}  {size:>{sizes}}  "
        print((start + description[: max(0, width - len(start))]).rstrip())


def _size_on_disk(model: Path) -> str:
    from gallery.uris import shards_of

    parts = model.rglob("*") if model.is_dir() else map(Path, shards_of(str(model)))
    return _size(sum(part.stat().st_size for part in parts if part.is_file()))


def _size(size: int) -> str:
    if size >= 1e9:
        return f"{size / 1e9:,.1f} GB"
    return f"{max(size / 1e6, 1):,.0f} MB" if size else ""
