"""Many short requests of several kinds, after which no process may hold much more than before."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

import psutil

from bench.errors import BenchError
from bench.harness.client import Client
from bench.harness.replies import Json
from bench.harness.servers import Server
from bench.soak.answers import PROSE, record
from bench.soak.findings import SoakFinding
from bench.soak.processes import controller_of, until, worker_of
from orchestrator.service import sandbox, sandbox_child

MAX_GROWTH_MB = 30
NUM_CLIENTS = 8
MOST_TO_WARM_UP = 200
KINDS = 20  # one each of four unusual requests, and the rest plain


@dataclass(frozen=True)
class Holdings:
    megabytes: float
    descriptors: int


async def endurance(server: Server, num_requests: int, seed: int) -> list[SoakFinding]:
    async def has_reserve() -> bool:
        return sum("--socket" in child.cmdline() for child in controller_of(server).children()) > 1

    first = seed % 1000 * KINDS
    warm_up = range(first, first + min(MOST_TO_WARM_UP, max(2 * KINDS, num_requests)))
    faults = await _send_all(server.client, warm_up)
    await until(has_reserve, "the reserve worker")  # the controller holds pipes to it
    worker = await until(lambda: worker_of(server, "ready"), "the worker")
    processes = {"Controller": controller_of(server), "Worker": worker}
    before = await _holdings(server, processes.values())
    faults += await _send_all(server.client, range(warm_up.stop, warm_up.stop + num_requests))
    after = await _holdings(server, processes.values())
    answers = SoakFinding(
        f"{num_requests:,} requests", f"{len(faults)} failed", "none fails", faults
    )
    return [answers, *map(growth, processes, before, after)]


def growth(name: str, before: Holdings, after: Holdings) -> SoakFinding:
    megabytes, leaked = after.megabytes - before.megabytes, after.descriptors - before.descriptors
    faults = [f"it grew by {megabytes:.1f} MB"] if megabytes >= MAX_GROWTH_MB else []
    faults += [f"it holds {leaked} more descriptors"] if leaked > 0 else []
    measured = (
        f"{before.megabytes:.0f} MB {megabytes:+.1f}, {before.descriptors} descriptors {leaked:+}"
    )
    return SoakFinding(
        f"{name}'s growth", measured, f"under {MAX_GROWTH_MB} MB, no descriptor", faults
    )


async def _holdings(server: Server, processes: Iterable[psutil.Process]) -> list[Holdings]:
    await server.settle()
    try:
        return [Holdings(one.memory_info().rss / 1e6, _descriptors(one)) for one in processes]
    except psutil.NoSuchProcess as error:
        raise BenchError(f"process {error.pid} died") from None


def _descriptors(process: psutil.Process) -> int:
    """But for the two to each idle sandbox. Chance decides when the last of those few starts."""
    sandboxes = sum(sandbox_child.__name__ in child.cmdline() for child in process.children())
    return process.num_fds() - 2 * min(sandboxes, sandbox.MAX_IDLE)


async def _send_all(client: Client, numbers: range) -> list[str]:
    unsent, faults = iter(numbers), []

    async def keep_sending() -> None:
        for number in unsent:
            try:
                await _send(client, number)
            except BenchError as error:
                faults.append(str(error))

    await asyncio.gather(*(keep_sending() for _ in range(NUM_CLIENTS)))
    return faults


async def _send(client: Client, number: int) -> None:
    """Most share a prompt, so that the time goes into requests and not into the model."""
    stream: Json = {"stream": True, "stream_options": {"include_usage": True}}
    body = _asking("Hello") | (stream if number // KINDS % 2 else {})
    match number % KINDS:
        case 0:
            await client.chat(body | _asking(f"Say {number}"))
        case 1:
            await client.chat(body | {"grammar": PROSE, "stop": [str(number)]})
        case 2:
            async with client.chatting(body | stream | {"max_tokens": 500}) as left_early:
                await until(lambda: asyncio.sleep(0, left_early.pieces), "a stream to open")
        case 3:
            pieces = await record(client, body | {"model": f"absent-{number}"})
            if not (pieces and pieces[0][1].startswith(b"HTTP/1.1 404")):
                raise BenchError("an unknown model was not a 404")
        case _:
            await client.chat(body)


def _asking(text: str) -> Json:
    return {"messages": [{"role": "user", "content": text}], "max_tokens": 1, "ignore_eos": True}
