"""Runs the benchmark. Progress goes to stderr, and the table to stdout."""

import asyncio
import json
import signal
import sys
from argparse import Namespace
from dataclasses import asdict
from functools import partial
from pathlib import Path

import uvloop

from backends.machine import usable_cores
from bench.errors import BenchError
from bench.harness import servers
from bench.harness.client import Client
from bench.harness.contest import TUNED_PEER, Contest
from bench.harness.machine import measure_machine
from bench.harness.models import CACHE, installed
from bench.harness.peer import built_peer
from bench.options import FOOTPRINT, parse_options
from bench.report.chart import svg
from bench.report.limits import read_size
from bench.report.results import ModelResults, Results
from bench.report.table import markdown
from bench.workloads.definitions import WORKLOADS
from gallery.errors import GalleryError


def main() -> None:
    options = parse_options()
    try:
        models = [installed(name) for name in options.model]
        if not options.peer and not options.peer_port:
            options.peer = built_peer(CACHE)
    except (BenchError, GalleryError) as error:
        sys.exit(str(error))
    peer = "llama-server, the better of its defaults and its tuned flags"
    results = Results(
        measure_machine(options.threads or usable_cores()),
        peer if options.peer else "a server that was already running",
        options.rounds,
        options.scale,
        options.seed,
    )
    try:
        for model in models:
            results.models.append(uvloop.run(_measure(model, options, results.machine.threads)))
    except (KeyboardInterrupt, asyncio.CancelledError):
        sys.exit("Interrupted.")
    finally:
        if results.models:
            _report(results, options)


async def _measure(model: Path, options: Namespace, threads: int) -> ModelResults:
    print(f"Measuring {model.stem}", file=sys.stderr)
    if task := asyncio.current_task():  # cancelling it stops the servers
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    model_bytes = _read_through(model)
    podium = partial(servers.podium, model, options.threads)
    peers = _peers(model, options, threads)
    without = partial(podium, "--no-cpu-kernels") if options.kernels_off else None
    contest = Contest(podium, peers, options.rounds, options.scale, options.seed, without)
    outcomes = [await contest.run(each) for each in WORKLOADS if each.name in options.workloads]
    footprint = await contest.footprint() if FOOTPRINT in options.workloads else None
    return ModelResults(model.stem, model_bytes, outcomes, footprint, read_size(model))


def _read_through(model: Path) -> int:
    """Returns its size. Unread, the first server to start cold would pay for the disk alone."""
    with model.open("rb") as file:
        while file.read(2**24):
            pass
        return file.tell()


def _peers(model: Path, options: Namespace, threads: int) -> dict[str, servers.Start]:
    if options.peer_port:
        client = Client(options.peer_port, options.peer_model or model.name)
        return {"the running server": partial(servers.already_running, client)}
    plain = partial(servers.llama_server, options.peer, model, threads)
    return {"llama-server, defaults": plain, TUNED_PEER: partial(plain, *servers.TUNED_FLAGS)}


def _report(results: Results, options: Namespace) -> None:
    print(markdown(results))
    if options.json:
        options.json.write_text(json.dumps(asdict(results), indent=2) + "\n", encoding="utf-8")
    if options.chart:
        options.chart.write_text(svg(results), encoding="utf-8")


if __name__ == "__main__":
    main()
