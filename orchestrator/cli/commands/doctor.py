"""`podium doctor`."""

import json
import logging
from collections import defaultdict
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.flags.backends import BackendFlags
from orchestrator.cli.flags.common import DEFAULT_MODELS_PATH, ModelsConfigFile, ModelsPath
from orchestrator.cli.flags.groups import with_flag_groups
from orchestrator.cli.flags.ollama import OllamaFlags
from orchestrator.cli.flags.pool import ModelFlags
from orchestrator.cli.installing import checkpoints_among, files_among
from orchestrator.cli.output import note, printable, start_logging

if TYPE_CHECKING:
    from orchestrator.config.catalog import Catalog
    from orchestrator.pool.worker.load_options import LoadDefaults
    from orchestrator.service.doctor.findings import Finding, ModelReport, Report

COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


@with_flag_groups
def doctor(
    *,
    models: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MODEL]...", help="Models or GGUF files. By default, all in the folder."
        ),
    ] = None,
    load: Annotated[bool, typer.Option(help="Load each model, and check its answers.")] = True,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    models_path: ModelsPath = DEFAULT_MODELS_PATH,
    models_config_file: ModelsConfigFile = None,
    model_flags: ModelFlags,
    backend_flags: BackendFlags,
    ollama_flags: OllamaFlags = OllamaFlags(),  # noqa: B008  (it is frozen)
) -> None:
    """Find what would spoil a model's answers, and the line to change."""
    from orchestrator.config.catalog import Catalog

    start_logging(logging.CRITICAL)  # whatever goes wrong is a finding
    files = files_among(models or [])
    files |= checkpoints_among(models or [])
    names = [files[name].name if name in files else name for name in models or []]
    stores = ollama_flags.stores(models_path)
    attached = backend_flags.backends(models_path)
    catalog = Catalog(models_path, list(files.values()), models_config_file, stores, attached)
    # A backend at an address may be serving, so no model is tried on it.
    external = tuple(
        replace(backend, tries_any=False) if backend.single else backend for backend in attached
    )
    defaults = ollama_flags.with_context(model_flags.defaults(external))
    report = _examine(catalog, names, defaults, load=load, quiet=as_json)
    passed = not any(strict or finding.severity == "error" for finding in report.findings)
    if as_json:
        print(json.dumps({"passed": passed, **asdict(report)}, indent=2))
    else:
        _print_report(report, loaded=load)
    raise typer.Exit(0 if passed else 1)


def _examine(
    catalog: "Catalog", names: list[str], defaults: "LoadDefaults", *, load: bool, quiet: bool
) -> "Report":
    import asyncio

    from orchestrator.pool.pool import Pool
    from orchestrator.service.doctor.examination import examine
    from orchestrator.service.service import Service

    def announce(name: str) -> None:
        if not quiet:
            note(f"Loading {name}")

    async def run() -> "Report":
        service = Service(catalog, Pool(defaults))
        try:
            return await examine(
                catalog, service, names, external=defaults.external, load=load, on_load=announce
            )
        finally:
            await service.close()

    return asyncio.run(run())


def _print_report(report: "Report", *, loaded: bool) -> None:
    from rich.console import Console
    from rich.text import Text

    from orchestrator.service.doctor.memory import format_bytes

    console = Console(soft_wrap=True)

    def show(*parts: tuple[str, str]) -> None:
        console.print(Text.assemble(*((printable(text), style) for text, style in parts)))

    checkups = {checkup.name: checkup for checkup in report.models}
    by_model: dict[str | None, list[Finding]] = defaultdict(list, {name: [] for name in checkups})
    for finding in report.findings:
        by_model[finding.model].append(finding)
    for name, findings in by_model.items():
        checkup = checkups.get(name or "")
        state = min((finding.severity for finding in findings), default="ok")
        size = f"  {format_bytes(checkup.memory_bytes)}" if checkup and checkup.memory_bytes else ""
        show((f"{state:8}", COLOURS[state]), (name or "the folder", "bold"), (size, "dim"))
        if checkup and (layout := _layout(checkup)):
            show((f"  {layout}", "dim"))
        if checkup and checkup.cpu_kernels:
            show((f"  CPU kernels: {checkup.cpu_kernels}.", "dim"))
        for finding in findings:
            place = finding.file + (f":{finding.line}" if finding.line else "")
            label = f"{finding.severity} [{finding.code}]"
            show((f"  {place}: ", ""), (label, COLOURS[finding.severity]))
            show(("    " + finding.message.replace("\n", "\n    "), ""))
        if checkup and checkup.unchecked:
            show((f"  Not checked: {checkup.unchecked}.", "dim"))

    severities = [finding.severity for finding in report.findings]
    counts = [_count(severities.count(severity), severity) for severity in ("error", "warning")]
    summary = f"\n{' and '.join(counts)}.{'' if loaded else ' No model was loaded.'}"
    total = sum(checkup.memory_bytes or 0 for checkup in report.models)
    available = format_bytes(report.available_bytes)
    memory = f" Memory: {format_bytes(total)} for all, of {available} available."
    show((summary, "bold"), (memory if total else "", ""))


def _layout(checkup: "ModelReport") -> str:
    why = f" ({checkup.context_reason})" if checkup.context_reason else ""
    context = f"Context: {checkup.context_size:,} tokens{why}." if checkup.context_size else ""
    placement = f"Placement: {checkup.placement}." if checkup.placement else ""
    return f"{context} {placement}".strip()


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
