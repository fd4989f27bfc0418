"""`podium ps`."""

import json
from typing import Annotated, Any

import typer

from orchestrator.cli.connection import Connection, RequestFailed
from orchestrator.cli.flags.common import DEFAULT_ADDRESS, AddressText, ApiKey, parse_address
from orchestrator.cli.output import fail, note, printable

HEADINGS = (
    "NAME",
    "STATE",
    "BACKEND",
    "PID",
    "MEMORY",
    "GPU",
    "RUNNING",
    "WAITING",
    "IDLE",
    "NODE",
    "CONTEXT",
    "PLACEMENT",
)


def ps(
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the reply of /backend/ps as JSON.")
    ] = False,
    address: AddressText = DEFAULT_ADDRESS,
    api_key: ApiKey = "",
) -> None:
    """Show what a running server has loaded, with its memory and its queue."""
    try:
        report = Connection(parse_address(address), api_key=api_key).get("/backend/ps")
    except RequestFailed as error:
        fail(error)
    if as_json:
        print(json.dumps(report, indent=2))
    elif report["workers"]:
        _print_table([HEADINGS, *map(_row, report["workers"])])
    else:
        note("No model is loaded. The first request for one loads it.")


def _row(worker: dict[str, Any]) -> tuple[str, ...]:
    return (
        printable(worker["name"]),
        worker["state"] + (",pinned" if worker["pinned"] else ""),
        worker["backend"] or "-",
        str(worker["pid"] or "-"),
        _megabytes(worker["resident_bytes"]),
        _megabytes(worker["gpu_bytes"]),
        str(worker["running"]),
        str(worker["waiting"]),
        f"{worker['idle_seconds']:.0f} s" if worker["idle_seconds"] else "-",
        printable(worker["node"] or "local"),
        str(worker.get("context_size") or "-"),  # an older server sends neither
        printable(worker.get("placement") or "-"),
    )


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB" if size else "-"


def _print_table(rows: list[tuple[str, ...]]) -> None:
    """Never cut or wrapped, so that it can be piped."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
