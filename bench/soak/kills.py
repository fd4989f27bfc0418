"""Kills workers at random moments under load: no reply may be lost or altered.

Replies finish between kills, save that every fifth kill hits the replacement as it loads.
With no reply finished the server would back off, as it should from a model that only crashes.
"""

import asyncio
import random
from contextlib import suppress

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

    async def keep_asking() -> None:
        while not over.is_set():
            task = dice.choice(tasks)
            tally.judge(task, await record(server.client, task.body))
            replied.set()

    async def next_victim() -> psutil.Process | None:
        early = len(killed) % 5 == 4
        worker = await worker_of(server, "ready", *(["loading"] if early else []))
        if worker is None or worker in killed:
            return None
        for _ in range(0 if early else dice.randint(1, NUM_CLIENTS + 1)):
            replied.clear()
            await replied.wait()
        return worker

    async with asyncio.TaskGroup() as group:
        for _ in range(NUM_CLIENTS):
            group.create_task(keep_asking())
        while len(killed) < num_kills:
            victim = await until(next_victim, "a new worker to answer")
            await asyncio.sleep(dice.uniform(0, LONGEST_PAUSE_SECONDS))
            with suppress(psutil.NoSuchProcess):
                victim.kill()
                killed.add(victim)
        over.set()

    faults = tally.faults + ([] if tally.resumed else ["no reply said that it was resumed"])
    measured = f"{tally.total} replies, {tally.resumed} of them resumed: {tally}"
    return [SoakFinding(f"{num_kills} kills", measured, "none lost or altered", faults)]
