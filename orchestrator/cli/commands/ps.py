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
REQUEST_HEADINGS = ("ID", "KEY", "MODEL", "KIND", "AGE", "STATE", "PROGRESS")


def ps(
    as_json: Annotated[bool, typer.Option("--json", help="Print it all as JSON.")] = False,
    address: AddressText = DEFAULT_ADDRESS,
    api_key: ApiKey = "",
) -> None:
    """Show what a running server has loaded, and the requests in flight."""
    server = Connection(parse_address(address), api_key=api_key)
    try:
        report = server.get("/backend/ps")
    except RequestFailed as error:
        fail(error)
    try:
        report |= server.get("/backend/requests")
    except RequestFailed as error:  # it needs an admin key, and an older server has no such route
        if any(model["queued"] for model in report["models"]):
            note(f"The requests in flight are not shown. {error}")
    if as_json:
        print(json.dumps(report, indent=2))
        return
    if report["workers"]:
        _print_table([HEADINGS, *map(_row, report["workers"])])
    else:
        note("No model is loaded. The first request for one loads it.")
    if requests := report.get("requests"):
        print()
        _print_table([REQUEST_HEADINGS, *map(_request_row, requests)])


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
        printable(worker.get("placement") or _fetch_progress(worker)),
    )


def _fetch_progress(worker: dict[str, Any]) -> str:
    if worker["state"] != "fetching":
        return "-"
    if total := worker["fetch_total_bytes"]:
        return f"{worker['fetched_bytes'] / 1e6:,.0f} of {_megabytes(total)} fetched"
    return "checking its files"


def _request_row(request: dict[str, Any]) -> tuple[str, ...]:
    names = (request["id"], request["key"] or "-", request["model"], request["kind"])
    age = f"{request['age_seconds']:.0f} s"
    return (*map(printable, names), age, request["state"], _progress(request))


def _progress(request: dict[str, Any]) -> str:
    if prompt := request["prompt"]:
        speed = prompt["tokens_per_second"]
        read = f"{prompt['read_tokens']:,} of {prompt['tokens']:,} tokens"
        return f"{read}, {speed:,.0f} tokens/s" if speed else read
    if waiting_for := request["waiting_for"]:
        return "waiting for the load" if waiting_for == "load" else "waiting for its turn"
    return f"{request['generated_tokens']:,} tokens" if request["generated_tokens"] else "-"


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB" if size else "-"


def _print_table(rows: list[tuple[str, ...]]) -> None:
    """Never cut or wrapped, so that it can be piped."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
