"""What a large gallery and a large models folder cost: `python -m bench.catalog --index PATH`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import httpx
import uvloop

from bench.errors import BenchError
from bench.harness import servers
from bench.harness.client import LOOPBACK, Client
from bench.harness.contest import rotated
from bench.harness.servers import _free_port, _running

PODIUM = (sys.executable, "-m", "orchestrator")
TARGET_LISTING_SECONDS = 0.5
TARGET_ADDED_SECONDS = 1.0
# Of the length and kind that LocalAI's gallery installs.
CONFIG = """\
name: model-{number}
backend: llama-cpp
description: Model {number}, a chat model with a Go template.
context_size: 8192
f16: true
mmap: true
known_usecases: [chat, completion]
parameters:
  model: model-{number}.gguf
  temperature: 0.7
  top_k: 40
  top_p: 0.95
stopwords: ["<|im_end|>", "<|endoftext|>", "</s>"]
function:
  disable_no_action: true
  grammar: {{disable: true}}
  response_regex: ['<function=(?P<name>\\w+)>(?P<arguments>.*)</function>']
template:
  chat: |
    {{{{.Input -}}}}
    <|im_start|>assistant
  chat_message: |
    <|im_start|>{{{{.RoleName}}}}
    {{{{if .Content}}}}{{{{.Content}}}}{{{{end}}}}<|im_end|>
  completion: "{{{{.Input}}}}"
"""


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.catalog", description=__doc__)
    add = parser.add_argument
    add("--index", type=Path, required=True, help="a gallery, such as LocalAI's index.yaml")
    add("--models", type=int, default=500, metavar="N", help="in the folder (default: 500)")
    add("--rounds", type=int, default=9, metavar="N", help="default: 9")
    options = parser.parse_args(arguments)
    if min(options.models, options.rounds) < 1:
        parser.error("--models and --rounds must be at least 1")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            rows = _listing_rows(options.index.absolute(), Path(scratch), options.rounds)
            rows += uvloop.run(_start_rows(options.models, Path(scratch), options.rounds))
        except BenchError as error:
            sys.exit(str(error))
    print(f"Rounds: {options.rounds}.\n")
    print("| Job | Median (range) | Target |\n| --- | --- | --- |", *rows, sep="\n")


def _listing_rows(index: Path, scratch: Path, rounds: int) -> list[str]:
    """Whole commands, Python's start included."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(servers.SETTINGS_IN_THE_ENVIRONMENT)
    }
    environment |= {"PODIUM_GALLERIES": str(index), "XDG_CACHE_HOME": str(scratch)}
    environment |= {"PODIUM_MODELS_PATH": str(scratch / "none")}

    def run(command: str) -> tuple[float, int]:
        began = time.perf_counter()
        done = subprocess.run(
            [*PODIUM, "models", *command.split()],
            cwd=servers.ROOT,
            env=environment,
            capture_output=True,
            check=False,
        )
        seconds = time.perf_counter() - began
        if done.returncode or done.stderr:  # an index that cannot be read is only a warning
            raise BenchError(f"podium models {command}: {done.stderr.decode().strip()}")
        return seconds, done.stdout.count(b"\n") - 1

    first_seconds, _ = run("list")
    rows = [_row("The first `podium models list`, which parses the index", [first_seconds])]
    for command in ("list", "search qwen"):
        seconds, counts = zip(*(run(command) for _ in range(rounds)), strict=True)
        job = f"`podium models {command}`: {counts[0]:,} rows"
        rows.append(_row(job, seconds, TARGET_LISTING_SECONDS))
    return rows


async def _start_rows(num_models: int, scratch: Path, rounds: int) -> list[str]:
    folders = {size: _write_folder(scratch / str(size), size) for size in (0, num_models)}
    seconds: dict[int, list[float]] = {size: [] for size in folders}
    await _seconds_until_ready(folders[0], 0)  # to fill Python's caches
    for number in range(rounds):
        for size in rotated(list(folders), number):
            seconds[size].append(await _seconds_until_ready(folders[size], size))
    added = [full - empty for empty, full in zip(*seconds.values(), strict=True)]
    return [
        _row("Until `/readyz`, with an empty folder", seconds[0]),
        _row(f"What {num_models:,} models add to that", added, TARGET_ADDED_SECONDS),
    ]


def _write_folder(folder: Path, num_models: int) -> Path:
    """The weights are empty, as a start reads none."""
    folder.mkdir()
    for number in range(num_models):
        (folder / f"model-{number}.yaml").write_text(CONFIG.format(number=number))
        (folder / f"model-{number}.gguf").touch()
    return folder


async def _seconds_until_ready(folder: Path, num_models: int) -> float:
    client = Client(_free_port(), "")
    address = f"{LOOPBACK}:{client.port}"
    command = [*PODIUM, "run", "--address", address, "--models-path", str(folder)]
    async with (
        _running(command, client, "/readyz") as server,
        httpx.AsyncClient(trust_env=False, timeout=60) as http,
    ):
        listed = (await http.get(f"http://{address}/v1/models")).json()["data"]
    if len(listed) != num_models:
        raise BenchError(f"The server lists {len(listed)} models, and not {num_models}.")
    return server.ready_seconds


def _row(job: str, seconds: Sequence[float], target: float | None = None) -> str:
    middle = median(seconds)
    spread = f" ({min(seconds):.2f} to {max(seconds):.2f})" if len(seconds) > 1 else ""
    verdict = f"under {target:g} s: {'met' if middle < target else 'missed'}" if target else ""
    return f"| {job} | {middle:.2f} s{spread} | {verdict} |"


if __name__ == "__main__":
    main()
