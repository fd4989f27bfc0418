"""Many streams at once: each is answered as it would be alone, or told when to come back."""

import asyncio
import re
from collections.abc import Sequence
from itertools import cycle, islice

from bench.harness.replies import Piece
from bench.harness.servers import Server
from bench.soak.answers import Tally, answered_alone, record
from bench.soak.findings import SoakFinding

CLEAN_REFUSAL = re.compile(rb'HTTP/1.1 429 .*\r\nretry-after: \d+\r\n.*"queue_full"}}', re.DOTALL)


async def crowd(server: Server, num_streams: int, seed: int) -> list[SoakFinding]:
    tasks = list(islice(cycle(await answered_alone(server.client, seed)), num_streams))
    async with asyncio.TaskGroup() as group:
        streams = [group.create_task(record(server.client, task.body)) for task in tasks]
    tally = Tally()
    for task, stream in zip(tasks, streams, strict=True):
        if not is_refused(stream.result()):
            tally.judge(task, stream.result())
    measured = f"{tally}, {num_streams - tally.total} refused"
    return [SoakFinding(f"{num_streams} streams", measured, "none lost or altered", tally.faults)]


def is_refused(pieces: Sequence[Piece]) -> bool:
    return bool(CLEAN_REFUSAL.fullmatch(b"".join(data for _, data in pieces)))
