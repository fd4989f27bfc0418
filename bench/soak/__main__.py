"""Runs the soak. Progress goes to stderr, and the table to stdout."""

import argparse
import asyncio
import random
import signal
import sys
import time
from pathlib import Path

import uvloop

from backends.machine import usable_cores
from bench.errors import BenchError
from bench.harness import servers
from bench.harness.models import installed
from bench.soak.crowd import crowd
from bench.soak.endurance import endurance
from bench.soak.findings import SoakFinding, markdown
from bench.soak.kills import kills
from gallery.errors import GalleryError

MODEL = "smollm2-135m"
# Each flag's check, its default and greatest size, and what it counts.
CHECKS = {
    "streams": (crowd, 200, 900, "streams at once"),
    "kills": (kills, 50, 1000, "workers killed under load"),
    "requests": (endurance, 10_000, 1_000_000, "requests while memory is watched"),
}


def main() -> None:
    options = _parse_options()
    print(f"Soaking {MODEL} with --seed {options.seed}", file=sys.stderr)
    try:
        findings = uvloop.run(_soak(installed(MODEL), options))
    except GalleryError as error:
        sys.exit(str(error))
    except (KeyboardInterrupt, asyncio.CancelledError):
        sys.exit("Interrupted.")
    print(markdown(findings))
    sys.exit(any(finding.faults for finding in findings))


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench.soak", description="Check that Podium can be left running."
    )
    add = parser.add_argument
    for name, (_, size, _, text) in CHECKS.items():
        add(f"--{name}", type=int, default=size, metavar="N", help=f"{text} ({size}; 0: none)")
    threads = max(1, usable_cores() - 1)  # the controller and its clients are busy too
    add("--threads", type=int, default=threads, metavar="N", help=f"of the worker ({threads})")
    add("--seed", type=int, default=random.randrange(2**31), help="of texts and pauses (random)")
    options = parser.parse_args()
    for name, (_, _, most, _) in CHECKS.items():
        if not 0 <= getattr(options, name) <= most:
            parser.error(f"--{name} is between 0 and {most}")
    if not any(getattr(options, name) for name in CHECKS):
        parser.error("every size is 0, so there is nothing to check")
    return options


async def _soak(model: Path, options: argparse.Namespace) -> list[SoakFinding]:
    if task := asyncio.current_task():  # cancelling it stops the server
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    findings = []
    for name, (check, _, _, text) in CHECKS.items():
        if size := getattr(options, name):
            title, began = f"{size:,} {text}", time.perf_counter()
            try:
                async with servers.podium(model, options.threads) as server:
                    findings += await check(server, size, options.seed)
            except* BenchError as errors:
                findings.append(SoakFinding(title, "it broke off", "", [str(errors.exceptions[0])]))
            print(f"{title}: {time.perf_counter() - began:.0f} s", file=sys.stderr)
    return findings


if __name__ == "__main__":
    main()
