"""Replicas on a two-node Ray cluster.

Run it as `scripts/sealed python -m bench.cluster`, once `python -m bench` has installed the model.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median

import httpx
import uvloop
import yaml

from bench.errors import BenchError
from bench.harness import servers
from bench.harness.client import LOOPBACK, Client
from bench.harness.contest import rotated
from bench.harness.local_ray import local_ray
from bench.harness.servers import Server, _free_port, _running
from bench.workloads.definitions import Round, many_streams
from bench.workloads.texts import Texts

MODEL = servers.ROOT / ".cache" / "test-models" / "smollm2-135m.gguf"
NODE_BYTES = 2_000_000_000
NUM_CLIENTS = NUM_CONVERSATIONS = 16
LATER_TURNS = 3
TARGET_SPEED_UP, TARGET_SHARE_AT_HOME = 1.7, 0.9


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cluster", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, metavar="N", help="default: 5")
    options = parser.parse_args(arguments)
    if options.rounds < 1 or not MODEL.exists():
        parser.error(f"it needs at least one round, and {MODEL}")
    try:
        with local_ray() as ray:
            for _ in range(2):
                ray.add_node(1, NODE_BYTES)
            rows = uvloop.run(_measure(ray.address, options.rounds))
    except BenchError as error:
        sys.exit(str(error))
    print(f"Rounds: {options.rounds}.\n")
    print("| Figure | Median (range) | Target |\n| --- | --- | --- |", *rows, sep="\n")


async def _measure(ray: str, rounds: int) -> list[str]:
    speeds: dict[int, list[float]] = {1: [], 2: []}
    shares = []
    for number in range(rounds):
        for count in rotated([1, 2], number):
            async with _replicated(ray, count) as server:
                work = Round(Texts(str(number)), 1)
                speeds[count].append(await many_streams(NUM_CLIENTS, server, work))
                if count == 2:
                    shares.append(await _share_at_home(server, work))
    ratios = [two / one for one, two in zip(*speeds.values(), strict=True)]
    return [
        _row("Tokens/s of one replica with one thread", speeds[1]),
        _row("Two such replicas over one", ratios, TARGET_SPEED_UP),
        _row("Later turns that land where their conversation is", shares, TARGET_SHARE_AT_HOME),
    ]


@asynccontextmanager
async def _replicated(ray: str, count: int) -> AsyncIterator[Server]:
    client = Client(_free_port(), "model")
    address = f"{LOOPBACK}:{client.port}"
    with tempfile.TemporaryDirectory() as folder:
        _write_model(Path(folder), count)
        command = [sys.executable, "-m", "orchestrator", "run", "--ray", ray, "--address", address]
        command += ["--models-path", folder, "--load-to-memory", "model"]
        async with _running(command, client, "/readyz") as server:
            await _until_ready(address, count)
            yield server


def _write_model(folder: Path, replicas: int) -> None:
    (folder / MODEL.name).symlink_to(MODEL)
    config = {"name": "model", "threads": 1, "replicas": replicas}
    (folder / "model.yaml").write_text(yaml.dump(config | {"parameters": {"model": MODEL.name}}))


async def _until_ready(address: str, count: int) -> None:
    deadline = time.monotonic() + servers.START_TIMEOUT_SECONDS
    async with httpx.AsyncClient(trust_env=False) as http:
        while time.monotonic() < deadline:
            workers = (await http.get(f"http://{address}/backend/ps")).json()["workers"]
            if [worker["state"] for worker in workers] == ["ready"] * count:
                return
            await asyncio.sleep(0.2)
    raise BenchError(f"{count} replicas did not get ready.")


async def _share_at_home(server: Server, work: Round) -> float:
    """Four at a time. A turn is at home if all of its last prompt was in the cache."""
    places = asyncio.Semaphore(4)

    async def converse(opening: str) -> int:
        chat, num_before, num_home = [{"role": "user", "content": opening}], 0, 0
        for _ in range(1 + LATER_TURNS):
            async with places:
                reply = await server.client.chat(work.request(chat, 16))
            num_home += 0 < num_before <= reply.cached_tokens
            num_before = reply.prompt_tokens - 1  # its last token may merge with the reply's first
            chat.append({"role": "assistant", "content": reply.text})
            chat.append({"role": "user", "content": work.texts.question()})
        return num_home

    openings = [work.texts.passage(120) for _ in range(NUM_CONVERSATIONS)]
    return sum(await asyncio.gather(*map(converse, openings))) / (LATER_TURNS * len(openings))


def _row(figure: str, values: Sequence[float], target: float | None = None) -> str:
    middle = median(values)
    verdict = f"{target:g}: {'met' if middle >= target else 'missed'}" if target else ""
    return f"| {figure} | {middle:.3g} ({min(values):.3g} to {max(values):.3g}) | {verdict} |"


if __name__ == "__main__":
    main()
