"""The command line. Mistakes are refused here, before minutes are spent."""

import argparse
import os
import random
from collections.abc import Callable, Sequence
from pathlib import Path

from bench.workloads.definitions import WORKLOADS

FOOTPRINT = "footprint"
NAMES = [*(workload.name for workload in WORKLOADS), FOOTPRINT]
OPTIONAL = [workload.name for workload in WORKLOADS if workload.optional]


def parse_options(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench", description="Compare Podium with llama-server, in turns."
    )
    add = parser.add_argument
    add("--model", nargs="+", action="extend", help="gallery models (default: smollm2-135m)")
    add(
        "--workloads",
        type=_workloads,
        default=[name for name in NAMES if name not in OPTIONAL],
        metavar="A,B",
        help=f"`all`, or some of: {', '.join(NAMES)} (default: all but {', '.join(OPTIONAL)})",
    )
    add("--rounds", type=_between(int, 1, 100), default=3, metavar="N", help="default: 3")
    add(
        "--scale",
        type=_between(float, 0.01, 20),
        default=1.0,
        metavar="X",
        help="above 1, more work where a workload's size is free; below 1, a trial run",
    )
    add("--threads", type=_between(int, 1, 1024), metavar="N", help="default: the usable cores")
    add("--kernels-off", action="store_true", help="also run one round with --no-cpu-kernels")
    add("--seed", type=int, default=random.randrange(2**31), help="of the texts (default: random)")
    peer = parser.add_mutually_exclusive_group().add_argument
    peer("--peer", type=_program, metavar="PATH", help="a llama-server (default: build one)")
    peer(
        "--peer-port",
        type=_between(int, 1, 65535),
        metavar="PORT",
        help="instead, any OpenAI-compatible server that is running on 127.0.0.1",
    )
    add("--peer-model", metavar="ID", help="that server's model id (default: the file's name)")
    add("--json", type=_new_file, metavar="FILE", help="write every round's figures here")
    add("--chart", type=_new_file, metavar="FILE.svg", help="draw the ratios here")
    options = parser.parse_args(arguments)
    options.model = list(dict.fromkeys(options.model or ["smollm2-135m"]))
    if options.peer_model and (not options.peer_port or len(options.model) > 1):
        parser.error("--peer-model goes with --peer-port and one model")
    return options


def _workloads(text: str) -> list[str]:
    names = NAMES if text == "all" else text.split(",")
    for name in names:
        if name not in NAMES:
            raise argparse.ArgumentTypeError(f"{name!r} is none of: {', '.join(NAMES)}")
    return names


def _between(kind: Callable[[str], float], low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not between {low} and {high}")
        return kind(text)

    return number


def _program(text: str) -> Path:
    if not (Path(text).is_file() and os.access(text, os.X_OK)):
        raise argparse.ArgumentTypeError(f"{text} is not an executable file")
    return Path(text).absolute()


def _new_file(text: str) -> Path:
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"{text} is not a file in a folder that can be written")
    return path
