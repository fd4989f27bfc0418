"""Kills workers at random moments under load: no reply may be lost or altered.

A request fails if it gets two workers killed, and nothing tells that from two random kills. So the
replies that a kill has hit finish before the next, save that every fifth kill hits the replacement
as it loads.
"""

import asyncio
import random

import psutil

from bench.harness.servers import Server
from bench.soak.answers import Tally, answered_alone, record
from bench.soak.findings import SoakFinding
from bench.soak.processes import until, worker_of

NUM_CLIENTS = 4
LONGEST_PAUSE_SECONDS = 0.3


async def kills(server: Server, num_kills: int, seed: int) -> list[SoakFinding]:
    tasks = await answered_alone(server.client, seed)
    dice, tally = random.Random(seed), Tally()
    replied, over = asyncio.Event(), asyncio.Event()
    killed: set[psutil.Process] = set()
    hit: set[int] = set()  # the clients whose reply the last kill may have interrupted

    async def keep_asking(client: int) -> None:
        while not over.is_set():
            task = dice.choice(tasks)
            tally.judge(task, await record(server.client, task.body))
            hit.discard(client)
            replied.set()

    async def replacement() -> psutil.Process | None:
        worker = await worker_of(server, "loading", "ready")
        return None if worker in killed else worker

    async def is_caught_loading(worker: psutil.Process) -> bool:
        worker.suspend()
        if not (is_loading := await worker_of(server, "ready") != worker):
            worker.resume()
        return is_loading

    async with asyncio.TaskGroup() as group:
        for client in range(NUM_CLIENTS):
            group.create_task(keep_asking(client))
        while len(killed) < num_kills:
            victim = await until(replacement, "a new worker")
            if not (len(killed) % 5 == 4 and await is_caught_loading(victim)):
                hit.update(range(NUM_CLIENTS))
                while hit:
                    replied.clear()
                    await replied.wait()
                await asyncio.sleep(dice.uniform(0, LONGEST_PAUSE_SECONDS))
            victim.kill()
            killed.add(victim)
        over.set()

    faults = tally.faults + ([] if tally.resumed else ["no reply said that it was resumed"])
    measured = f"{tally.total} replies, {tally.resumed} of them resumed: {tally}"
    return [SoakFinding(f"{num_kills} kills", measured, "none lost or altered", faults)]
